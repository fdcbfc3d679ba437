"""All that the package asks of autograd's engine, which has no public interface for it."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

_Function = TypeVar("_Function")

_C: Any = torch._C
_ENGINE: Any = torch.autograd.Variable._execution_engine


def outside_dynamo(function: _Function) -> _Function:
    """`torch.compile` cannot trace into the runtime, and need not."""
    disable: Any = torch.compiler.disable
    return cast(_Function, disable(function))


def connect_hooks(weight: Any) -> None:
    """A swap leaves a tensor its lists of hooks, but autograd sees them only once they are set."""
    weight._post_accumulate_grad_hooks = weight._post_accumulate_grad_hooks
    if weight._backward_hooks:
        weight._backward_hooks = weight._backward_hooks


def current_pass() -> int | None:
    """The number of the backward pass that is running; one nested in it has its own."""
    number: int = _C._current_graph_task_id()
    return None if number < 0 else number


def after_pass(action: Callable[[], None]) -> None:
    """Act as the running pass ends, after the callbacks that it will have queued by then."""
    _ENGINE.queue_callback(lambda: _ENGINE.queue_callback(action))


def after_outermost_pass(action: Callable[[], None]) -> None:
    """Likewise, but see past the passes that reentrant checkpointing nests in the user's."""

    def resume(_: object) -> None:
        for handle in handles:
            handle.remove()
        after_outermost_pass(action)

    def end() -> None:
        # A node that is still running has started this pass. The outer one goes on to its inputs.
        caller = _C._current_autograd_node()
        onward = [node for node, _ in caller.next_functions if node] if caller else []
        handles.extend(node.register_prehook(resume) for node in onward)
        if not onward:
            action()

    handles: list[torch.utils.hooks.RemovableHandle] = []
    after_pass(end)
