// Events: the only way to order streams, and to fork and join a capture.

#include "Streams.h"

using namespace standin;

struct standin::Event {
  Context *context;
  Position position{};
};

/// Whether the host may ask about an event.
static CUresult checkObservable(Event *event) {
  STANDIN_TRY(Handles<Event>::check(event));
  if (event->position.capture)
    return invalidate(*event->position.capture, CUDA_ERROR_CAPTURED_EVENT);
  return checkUnsafeCall();
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  STANDIN_ENTER();
  // Blocking, untimed or both.
  STANDIN_TRY(require(event && flags <= 3));
  *event = Handles<Event>::add({&getCurrentContext()});
  ++counters.liveEvents;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
  STANDIN_ENTER();
  STANDIN_TRY(Handles<Event>::remove(event));
  --counters.liveEvents;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  STANDIN_ENTER();
  STANDIN_TRY(Handles<Event>::check(event));
  STANDIN_TRY(resolve(stream));
  STANDIN_TRY(
      require(event->context == stream->context, CUDA_ERROR_INVALID_HANDLE));
  STANDIN_TRY(submit(*stream, {}));
  event->position = stream->end;
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  STANDIN_ENTER();
  STANDIN_TRY(checkObservable(event));
  return require(isDone(event->position.ticket), CUDA_ERROR_NOT_READY);
}

CUresult cuEventSynchronize(CUevent event) {
  STANDIN_ENTER();
  STANDIN_TRY(checkObservable(event));
  return waitFor(*event->context, event->position.ticket);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  STANDIN_ENTER();
  STANDIN_TRY(require(flags == 0));
  STANDIN_TRY(Handles<Event>::check(event));
  const bool isDefault = Handles<Stream>::check(stream) != CUDA_SUCCESS;
  STANDIN_TRY(resolve(stream));
  const Position &from = event->position;
  Position &to = stream->end;
  if (!from.capture) {
    if (to.capture && from.ticket)
      return invalidate(*to.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    return submit(*stream, {}, from.ticket);
  }
  STANDIN_TRY(require(!from.capture->ended, CUDA_ERROR_CAPTURED_EVENT));
  if (isDefault)
    return invalidate(*from.capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (to.capture && to.capture != from.capture)
    return invalidate(*to.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  to.capture = from.capture;
  to.captured.insert(from.captured.begin(), from.captured.end());
  return CUDA_SUCCESS;
}
