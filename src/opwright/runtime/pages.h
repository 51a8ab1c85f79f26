// Faulting in a large fresh result, 4 KiB at a time, costs more than computing it.
#pragma once

#include <stdint.h>

namespace ow::runtime {

// Asks the system to back this memory in few steps. It is only advice, so nothing can fail.
void prepare_pages(char* data, int64_t bytes);

}  // namespace ow::runtime
