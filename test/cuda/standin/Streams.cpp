#include "Streams.h"

#include <array>

using namespace standin;

namespace {

/// CU_STREAM_LEGACY, another name for NULL.
constexpr uintptr_t legacyHandle = 1;

Stream &getDefaultStream(Context &context) {
  Stream &stream = getGlobal<std::array<Stream, deviceCount>>()[context.device];
  stream.context = &context;
  return stream;
}

} // namespace

CUresult standin::resolve(Stream *&stream) {
  if (reinterpret_cast<uintptr_t>(stream) > legacyHandle)
    return Handles<Stream>::check(stream);
  stream = &getDefaultStream(getCurrentContext());
  return CUDA_SUCCESS;
}

CUresult standin::resolveOwn(Stream *&stream) {
  STANDIN_TRY(resolve(stream));
  return require(stream->context == &getCurrentContext(),
                 CUDA_ERROR_INVALID_HANDLE);
}

CUresult standin::submit(Stream &stream, Action action, Ticket after) {
  if (Capture *capture = stream.end.capture.get()) {
    STANDIN_TRY(
        require(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));
    if (action) {
      stream.end.captured.insert(capture->actions.size());
      capture->actions.push_back(std::move(action));
    }
    return CUDA_SUCCESS;
  }

  std::set<Ticket> before{stream.end.ticket, after};
  const Stream &defaultStream = getDefaultStream(*stream.context);
  if (&stream == &defaultStream) {
    for (const auto &[other, owner] : Handles<Stream>::getAll()) {
      if (other->context != stream.context || !other->blocking)
        continue;
      if (other->end.capture)
        return invalidate(*other->end.capture,
                          CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
      before.insert(other->end.ticket);
    }
  } else if (stream.blocking) {
    before.insert(defaultStream.end.ticket);
  }
  stream.end.ticket =
      defer(*stream.context, std::move(before), std::move(action));
  return CUDA_SUCCESS;
}

CUresult standin::waitFor(Context &context, Ticket ticket) {
  ++counters.hostWaits;
  run(ticket);
  return context.fault;
}

CUresult standin::waitForAll(Context &context) {
  ++counters.hostWaits;
  runAll(context);
  return context.fault;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  STANDIN_ENTER();
  STANDIN_TRY(require(stream && flags <= CU_STREAM_NON_BLOCKING));
  *stream = Handles<Stream>::add({&getCurrentContext(), flags == 0});
  ++counters.liveStreams;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  STANDIN_ENTER();
  STANDIN_TRY(Handles<Stream>::check(stream));
  if (stream->end.capture)
    return invalidate(*stream->end.capture);
  --counters.liveStreams;
  return Handles<Stream>::remove(stream);
}

CUresult cuStreamSynchronize(CUstream stream) {
  STANDIN_ENTER();
  STANDIN_TRY(resolve(stream));
  if (stream->end.capture)
    return invalidate(*stream->end.capture);
  STANDIN_TRY(checkUnsafeCall());
  if (stream == &getDefaultStream(*stream->context)) {
    STANDIN_TRY(submit(*stream, {}));
  }
  return waitFor(*stream->context, stream->end.ticket);
}

CUresult cuCtxSynchronize() {
  STANDIN_ENTER();
  for (const auto &[stream, owner] : Handles<Stream>::getAll())
    if (stream->context == &getCurrentContext() && stream->end.capture)
      return invalidate(*stream->end.capture);
  return waitForAll(getCurrentContext());
}
