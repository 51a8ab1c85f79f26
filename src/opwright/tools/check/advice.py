"""The likely cause and the fix of each fault. A key is a finding's kind, and after a slash a special case of it."""

from __future__ import annotations

from opwright.tools.check.report import Finding, Severity

_REFUSE_SECOND_ORDER = (
    "Or raise in the backward if torch.is_grad_enabled(); once_differentiable lets a gradient penalty vanish."
)
_ADVICE = {
    "exception": (
        "The operator does not build, or the example is outside its domain.",
        "Make this one call work, or give an example that the operator accepts.",
    ),
    "value": (
        "The kernel and the reference compute different things.",
        "Compare their formulas, constants and indexing. If the reference is the wrong one, correct that.",
    ),
    "serial": (
        "The body relies on what C++ leaves open, such as a variable with no value, or opwright compiles it wrongly.",
        "Give each variable and array a value before it is read. If all have one, please report this as a bug.",
    ),
    "layout": (
        "The kernel reads the data pointer as if the tensor were contiguous, or ignores its storage offset.",
        "Call .contiguous() on the input and allocate the result from that copy, or index with the strides.",
    ),
    "layout/gradient": (
        "The backward takes the incoming gradient to be contiguous. After .sum() or a transpose it is not.",
        "Call grad.contiguous() before the kernel.",
    ),
    "size": (
        "A loop or a grid drops the remainder, or something of fixed size (a tile, a block) is taken to hold it all.",
        "Round the number of blocks up, guard the tail, and loop over whatever does not fit in one block.",
    ),
    "size/empty": (
        "The kernel divides by a size, reads element 0, or launches an empty grid.",
        "Return early when there is nothing to compute, with the result that the reference gives.",
    ),
    "special-value": (
        "A branch, an initial value or a formula holds only for ordinary values.",
        "Start maxima at -infinity, subtract the maximum before exp, guard 0/0, and check each comparison.",
    ),
    "special-value/nan": (
        "A comparison with NaN is false, and fmax and fmin drop it, so a diverged model looks healthy.",
        "Order comparisons so that NaN passes through, as in `x < 0 ? 0 : x`. Do not compile with -ffast-math.",
    ),
    "dtype": (
        "The kernel reads or allocates one fixed type, whatever the tensor holds.",
        "Dispatch on the dtype of every tensor, or refuse the dtypes that are not implemented.",
    ),
    "precision": (
        "A sum is kept in a narrow type, a float function or literal is used on doubles, or the formula cancels.",
        "Accumulate in ow::acc_t<T>, call the overloads for T, and prefer two-pass or Welford forms.",
    ),
    "gradient": (
        "The backward is not the derivative of the forward: a lost factor, a sign, or one branch.",
        "Correct the backward. If it is a surrogate on purpose, give a reference that has the same gradient.",
    ),
    "gradient/missing": (
        "The result is made outside autograd, or the backward returns None or zeros for this input.",
        "Give the operator a backward, or make it raise. To check only some inputs, set requires_grad on those.",
    ),
    "gradient/special": (
        "A step overflows, the backward divides by an input or the result, or each tied element gets all the gradient.",
        "Use a stable form (sigmoid(x), not 1 / (1 + exp(-x)); prefix and suffix products), and share out ties.",
    ),
    "second-order": (
        "The backward runs outside autograd, or uses a saved value that is cut off from the inputs.",
        f"Write the backward with differentiable operators. {_REFUSE_SECOND_ORDER}",
    ),
    "second-order/dropped": (
        "once_differentiable raises only if the incoming gradient requires grad. Otherwise the term is left out.",
        f"Write the backward with differentiable operators, or declare it with lib.wrap. {_REFUSE_SECOND_ORDER}",
    ),
    "autocast": (
        "Autocast changes dtypes in the forward, but is off in the backward, so saved tensors and gradients differ.",
        "Decorate the forward with torch.amp.custom_fwd and the backward with custom_bwd, or cast to one dtype.",
    ),
    "checkpoint": (
        "The backward reads ctx.saved_tensors more than once, or the forward does not repeat itself.",
        "Read ctx.saved_tensors once, into local variables, and keep state out of the forward.",
    ),
    "state/saved": (
        "The backward overwrites or frees what the forward saved. Autograd does not see a write through a pointer.",
        "Write to a new tensor, and leave the saved ones as they are.",
    ),
    "state/shared": (
        "The forward leaves state for the backward in a buffer or variable that all calls share.",
        "Allocate a buffer in each forward, and pass it with ctx.save_for_backward. Keep sizes and scalars on ctx.",
    ),
    "leak": (
        "The result is kept on ctx, which its own grad_fn holds, or in a global container.",
        "Save it with ctx.save_for_backward, and keep no other reference.",
    ),
    "forward-mode": (
        "The jvp rule disagrees with the backward.",
        "Correct the rule, or remove it so that forward mode raises.",
    ),
    "forward-mode/dropped": (
        "Nothing handles tangents, so torch.func.jvp and jacfwd give zero. torch.library.custom_op does this.",
        "Declare the operator with lib.wrap, or call it from an autograd.Function, so that it works or raises.",
    ),
    "unwritten": (
        "Memory from empty() or scratch is skipped on some path, or is added to before it is set.",
        "Write every element, the tail too, or fill the memory first.",
    ),
    "out-of-bounds": (
        "A loop or a grid is rounded up with no guard, or an index is off by one.",
        "Test the index against the size. For opwright kernels, OPWRIGHT_DEBUG=1 names the view and the index.",
    ),
    "mutation": (
        "An input serves as scratch space, or an in-place operation runs on what was thought to be a copy.",
        "Work on a copy. If the change is meant, declare it with mutates_args.",
    ),
    "mutation/gradient": (
        "The backward works in place on a tensor that autograd shares with other nodes.",
        "Write the gradient to a new tensor.",
    ),
    "mutation/version": (
        "Writing through a pointer does not tell autograd, which may then use the new values as if they were saved.",
        "Call torch.autograd.graph.increment_version on the tensor, or declare the operator with lib.wrap.",
    ),
    "aliasing": (
        "A shortcut returns its input, or a buffer is kept between calls.",
        "Return a new tensor each time: clone() on the shortcut.",
    ),
    "nondeterminism": (
        "State survives between calls, randomness is drawn inside the kernel, or threads race.",
        "Make the result a function of the arguments: pass seeds in, and give each thread its own accumulator.",
    ),
    "nondeterminism/random": (
        "Noise or dropout is applied inside. That is fine if it is meant, but a compiler may merge two equal calls.",
        "Take the random numbers, or a seed tensor, as an argument.",
    ),
    "threads": (
        "Threads share a variable, or work that depends on earlier items is split between them.",
        "Split only independent items, and use per-thread sums or ow::atomic_add.",
    ),
    "fake": (
        "The fake kernel describes another result than the real kernel makes, so compiled code misreads it.",
        "Give both the same shape, dtype and strides. lib.kernel and lib.wrap derive both from one declaration.",
    ),
    "compile": (
        "Tracing bakes in a size or a value, or the operator has an effect that its schema does not show.",
        "Declare every mutation, keep state out of the kernel, and branch on neither tracing nor traced sizes.",
    ),
    "vmap": (
        "The batching rule mixes items. With batched=True, the items of the leading group are not independent.",
        "Remove batched=True, or correct the rule, for every position of the batch axis.",
    ),
    "cuda": (
        "The CUDA kernel differs from the CPU's: in its indexing, its grid, or its formula.",
        "Check that the grid covers every element, and that each reduction handles sizes that are no power of two.",
    ),
    "race": (
        "A thread reads what another writes, with no barrier between them.",
        "Put __syncthreads() between the write and the read, and use atomics where blocks share an element.",
    ),
    "index-overflow": (
        "A size or an offset is held in a 32-bit int.",
        "Use int64_t for sizes, strides and offsets, and cast before multiplying.",
    ),
    "crash": (
        "The kernel touches memory that is not its own, divides an integer by zero, or aborts.",
        "Run the reproducer under gdb. For opwright kernels, OPWRIGHT_DEBUG=1 checks every index.",
    ),
    "hang": (
        "A loop never ends on this input (NaN fails every test for convergence), or threads wait for each other.",
        "Bound the loop. If the operator is only slow, raise --timeout.",
    ),
}


def finding(diagnosis: str, severity: Severity, message: str, reproducer: str, probe: str) -> Finding:
    cause, fix = _ADVICE[diagnosis]
    return Finding(diagnosis.partition("/")[0], severity, message, cause, fix, reproducer, probe)
