// Capture and replay.

#include "Streams.h"

using namespace standin;

struct standin::Graph {
  Context *context;
  std::vector<Action> actions;
  bool instantiated = false;
};

static thread_local int threadMode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUresult checkMode(int mode) {
  return require(mode >= CU_STREAM_CAPTURE_MODE_GLOBAL &&
                 mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
}

static CUresult checkGraph(Graph *graph, bool instantiated) {
  return require(!Handles<Graph>::check(graph) &&
                 graph->instantiated == instantiated);
}

CUresult standin::invalidate(Capture &capture, CUresult error) {
  capture.invalidated = true;
  return error;
}

CUresult standin::checkUnsafeCall() {
  if (threadMode == CU_STREAM_CAPTURE_MODE_RELAXED)
    return CUDA_SUCCESS;
  for (const auto &[stream, owner] : Handles<Stream>::getAll()) {
    Capture *capture = stream->end.capture.get();
    if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED)
      continue;
    if (capture->thread == std::this_thread::get_id() ||
        (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
         threadMode == CU_STREAM_CAPTURE_MODE_GLOBAL))
      return invalidate(*capture);
  }
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(int *mode) {
  STANDIN_TRY(checkInitialized());
  STANDIN_TRY(require(mode));
  STANDIN_TRY(checkMode(*mode));
  std::swap(*mode, threadMode);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, int mode) {
  STANDIN_ENTER();
  STANDIN_TRY(checkMode(mode));
  STANDIN_TRY(resolveOwn(stream));
  // That leaves the default stream as the only one without a handle.
  STANDIN_TRY(require(!Handles<Stream>::check(stream),
                      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
  STANDIN_TRY(require(!stream->end.capture, CUDA_ERROR_ILLEGAL_STATE));
  stream->end.capture = std::make_shared<Capture>(stream, mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  STANDIN_ENTER();
  STANDIN_TRY(require(graph));
  STANDIN_TRY(resolve(stream));
  *graph = nullptr;
  const std::shared_ptr<Capture> capture = stream->end.capture;
  STANDIN_TRY(require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE));
  if (capture->origin != stream)
    return invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);

  const bool joined = stream->end.captured.size() == capture->actions.size();
  capture->ended = true;
  for (const auto &[member, owner] : Handles<Stream>::getAll())
    if (member->end.capture == capture) {
      member->end.capture.reset();
      member->end.captured.clear();
    }
  STANDIN_TRY(
      require(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));
  STANDIN_TRY(require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED));
  *graph = Handles<Graph>::add({stream->context, std::move(capture->actions)});
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, int *status) {
  STANDIN_ENTER();
  STANDIN_TRY(require(status));
  STANDIN_TRY(resolve(stream));
  if (Handles<Stream>::check(stream))
    for (const auto &[other, owner] : Handles<Stream>::getAll())
      if (other->context == stream->context && other->blocking &&
          other->end.capture)
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  if (const Capture *capture = stream->end.capture.get())
    *status = capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  else
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
  STANDIN_ENTER();
  STANDIN_TRY(require(executable && flags == 0));
  STANDIN_TRY(checkGraph(graph, /*instantiated=*/false));
  *executable = Handles<Graph>::add(
      {graph->context, graph->actions, /*instantiated=*/true});
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  STANDIN_ENTER();
  STANDIN_TRY(checkGraph(executable, /*instantiated=*/true));
  STANDIN_TRY(resolveOwn(stream));
  STANDIN_TRY(require(executable->context == stream->context));
  for (const Action &action : executable->actions)
    STANDIN_TRY(submit(*stream, action));
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  STANDIN_ENTER();
  STANDIN_TRY(checkGraph(graph, /*instantiated=*/false));
  return Handles<Graph>::remove(graph);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  STANDIN_ENTER();
  STANDIN_TRY(checkGraph(executable, /*instantiated=*/true));
  return Handles<Graph>::remove(executable);
}
