// Streams, and the capture of their work in graphs.

#ifndef FUSESTEP_TEST_CUDA_STANDIN_STREAMS_H
#define FUSESTEP_TEST_CUDA_STANDIN_STREAMS_H

#include "Queue.h"

#include <thread>
#include <vector>

namespace standin {

struct Capture {
  Capture(Stream *origin, int mode) : origin(origin), mode(mode) {}

  Stream *origin;
  int mode;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<Action> actions;
  bool invalidated = false;
  bool ended = false;
};

/// How far a stream has got, which is what an event records.
struct Position {
  Ticket ticket = 0;
  std::shared_ptr<Capture> capture;
  /// The capture's actions that come before this point.
  std::set<size_t> captured;
};

struct Stream {
  Context *context;
  /// Whether it is ordered with the default stream.
  bool blocking;
  Position end{};
};

/// Checks a handle, and replaces NULL with the current context's default
/// stream.
CUresult resolve(Stream *&stream);
/// The same, for a stream that must be the current context's.
CUresult resolveOwn(Stream *&stream);

/// Queues an action, which may be empty, or adds it to the stream's capture.
CUresult submit(Stream &stream, Action action, Ticket after = 0);
/// Counts as a wait of the host's.
CUresult waitFor(Context &context, Ticket ticket);
CUresult waitForAll(Context &context);

/// Spoils a capture, as any illegal call does, and returns `error`.
CUresult invalidate(Capture &capture,
                    CUresult error = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
/// Fails if a capture forbids this thread what CUDA calls "potentially unsafe".
CUresult checkUnsafeCall();

} // namespace standin

#endif // FUSESTEP_TEST_CUDA_STANDIN_STREAMS_H
