// Reached only from the user's own headers: in sources, codegen/cuda.py has said the same already.
#error "emulate_cuda() cannot run CUB. Put it under #ifndef OW_EMULATE, with plain CUDA under #else."
