"""A kernel's launch, as parallel loops over its blocks and threads. recover/barriers.py then splits those that wait."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence

from opwright.compiler.frontend.context import Context, Launch
from opwright.compiler.frontend.syntax import Node
from opwright.compiler.frontend.types import CppType, type_of
from opwright.compiler.frontend.values import Memory, Place, Pointer, Refusal
from opwright.compiler.ir import ONE, ZERO, Value, constant

INDICES = ("threadIdx", "blockIdx", "blockDim", "gridDim")


def configuration(node: Node) -> Node | None:
    """What stands between <<< and >>>, if the call is a launch."""
    second = node.operands[1] if len(node.operands) > 1 else None
    return second if second and second.name in ("__cudaPushCallConfiguration", "cudaConfigureCall") else None


def launch(context: Context, node: Node, settings: Sequence[Node], run: Callable[[], object]) -> None:
    """`settings` are the grid, the block and the bytes of shared memory. `run` reads one thread."""
    if context.launch:
        raise Refusal("a kernel cannot launch another here. Launch both from the host")
    grid, block = (_extents(context, context.place(each)) for each in settings[:2])
    shared_bytes = context.integer(settings[2]) if settings[2].operands or settings[2].number else ZERO
    key, emit = context.state.key(node), context.emit
    context.integers.add_sizes([*grid, *block])
    with contextlib.ExitStack() as stack:

        def loop(name: str, count: Value) -> Value:
            if count is ONE:
                return ZERO
            made = stack.enter_context(context.state.loop(context.state.key((node, name)), count, name))
            made.is_parallel = True
            context.integers.launch_indices.add(made.index)
            return made.index

        blocks, threads = [ZERO] * 3, [ZERO] * 3
        cooperates = context.state.knowledge["cooperates", key]
        for axis in (2, 1, 0):  # a block's loop lies next to its threads', since the two usually make up one index
            blocks[axis] = loop(f"block_{'xyz'[axis]}", grid[axis])
            threads[axis] = ZERO if cooperates else loop(f"thread_{'xyz'[axis]}", block[axis])
        per_block = context.builder.block
        if cooperates:
            each = stack.enter_context(
                context.state.loop(context.state.key((node, "thread")), context.objects.size(block), "thread")
            )
            context.thread_loops.add(each)
            each.is_parallel = True
            context.integers.launch_indices.add(rest := each.index)
            for axis in range(3):
                is_last = all(size is ONE for size in block[axis + 1 :])
                threads[axis] = rest if is_last else emit("mod", rest, block[axis])
                rest = ZERO if is_last else emit("div", rest, block[axis])
        indices = dict(zip(INDICES, (threads, blocks, block, grid), strict=True))
        context.launch = Launch(key, indices, per_block, shared_bytes, each.index if cooperates else None)
        run()
        context.launch = None
    context.integers.launch_indices.clear()
    if cooperates and each.carried:
        raise Refusal(f"a kernel with barriers cannot change the host's {each.carried[0].value.name}. Use a tensor")


def _extents(context: Context, dim3: Place) -> list[Value]:
    return [context.objects.load(context.field(dim3, axis)) for axis in "xyz"]  # type: ignore[misc]


def _current(context: Context, what: str) -> Launch:
    if not context.launch:
        raise Refusal(f"{what} needs a launch. Call the kernel as in kernel<<<blocks, threads>>>(...)")
    return context.launch


def index(context: Context, name: str, type: CppType) -> Place:
    place = context.temporary(name, type)
    for axis, value in zip("xyz", _current(context, name).indices[name], strict=True):
        context.objects.store(context.field(place, axis), value)
    return place


def thread(context: Context) -> Value:
    """Its number in the block."""
    launch = _current(context, "a thread's rank")
    number = ZERO
    for index, size in zip(launch.indices["threadIdx"][::-1], launch.indices["blockDim"][::-1], strict=True):
        number = context.emit("add", context.emit("mul", number, size), index)
    return launch.thread or number


def barrier(context: Context) -> None:
    """It is marked by an empty loop, at which the builder forgets what arrays hold."""
    context.state.knowledge.learn(("cooperates", _current(context, "a barrier").key))
    with context.builder.loop(ZERO) as marker:
        context.barriers.add(marker)


def shared(context: Context, variable: Node, shape: Sequence[Value]) -> Place:
    """All `extern __shared__` arrays of a launch are the same memory."""
    launch, type = _current(context, "shared memory"), type_of(variable)
    is_dynamic = len(shape) < len(type.counts)
    origin: Hashable = "dynamic" if is_dynamic else variable
    if origin not in launch.shared:
        if is_dynamic:
            key = context.state.knowledge.number((launch.key, origin))
            memory = Memory(
                key,
                variable.name,
                (launch.shared_bytes,),
                1,
                {},
                type.element,
                launch.block,
                is_shared=True,
                is_raw=True,
            )
            context.state.storages[key] = memory
            context.state.knowledge.learn(("cooperates", launch.key))
        else:
            memory = _allocate(context, (launch.key, origin), variable.name, type.element, shape)
        launch.shared[origin] = Place(Pointer.to(memory), type)
    return Place(launch.shared[origin].pointer, type)


def exchange(context: Context, node: Node, element: CppType) -> Pointer:
    """A new array with an element for each thread of the block, in whole warps."""
    launch, emit = _current(context, "a warp's shuffle or vote"), context.emit
    warps = emit("div", emit("add", context.objects.size(launch.indices["blockDim"]), constant(31)), constant(32))
    memory = _allocate(context, context.state.key(node), "warp", element, [emit("mul", warps, constant(32))])
    context.exchanges.update(memory.buffers.values())
    return Pointer.to(memory)


def _allocate(context: Context, origin: Hashable, name: str, element: CppType, shape: Sequence[Value]) -> Memory:
    launch = _current(context, "shared memory")
    context.state.knowledge.learn(("cooperates", launch.key))
    with context.state.at_depth(launch.block.depth):
        memory = context.objects.array(context.state.knowledge.number(("shared", origin)), name, element, shape)
    memory.is_shared = True
    return memory
