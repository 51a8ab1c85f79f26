#include "call.h"

#include <string.h>

namespace ow::runtime {
namespace {

using abi::Kind;

constexpr int64_t guard_bytes = 4096;
constexpr const char* unknown_choice = "";

void unbox_tuple(StableListOpaque* list, abi::Argument& argument) {
  size_t length = 0;
  bool failed = torch_list_size(list, &length);
  for (size_t i = 0; i < length && i < abi::max_rank; ++i) {
    uint64_t item = 0;
    failed |= torch_list_get_item(list, i, &item);
    argument.sizes[i] = item;
  }
  argument.scalar.integer = failed ? -1 : length;
  torch_delete_list(list);
}

void unbox_list(StableListOpaque* list, Array<Tensor>& tensors) {
  size_t length = 0;
  torch_list_size(list, &length);
  tensors.resize(length);
  for (size_t i = 0; i < length; ++i) {
    uint64_t item = 0;
    torch_list_get_item(list, i, &item);
    tensors[i] = Tensor(reinterpret_cast<AtenTensorOpaque*>(item));
  }
  torch_delete_list(list);
}

const char* unbox_choice(StringOpaque* string, const abi::Parameter& parameter) {
  const char *text = nullptr, *found = unknown_choice;
  size_t length;
  if (!torch_string_c_str(string, &text) && !torch_string_length(string, &length) && length == strlen(text)) {
    for (const char* choice : parameter.choices) {
      if (!strcmp(choice, text)) found = choice;
    }
  }
  torch_delete_string(string);
  return found;
}

void check_choice(const abi::Parameter& parameter, const abi::Argument& argument) {
  const bool is_text = parameter.kind == Kind::text;
  const std::string number = is_text ? "" : join({argument.scalar.integer});
  for (const char* choice : parameter.choices) {
    if (is_text ? argument.text == choice : number == choice) return;
  }
  std::string choices;
  for (const char* choice : parameter.choices) choices += join({choices.empty() ? "" : ", ", choice});
  fail({parameter.name, " must be one of ", choices, "."});
}

}  // namespace

std::string name_of(const abi::Parameter& parameter, int64_t position) {
  return position < 0 ? parameter.name : join({parameter.name, "[", position, "]"});
}

Mode& mode() {
  thread_local Mode settings;
  return settings;
}

struct Call::Block {
  const char* name;
  Tensor tensor;
  int64_t guard_bytes;
  Block* next;
};

Call::Call(const Operator& op, const uint64_t* stack, Ownership ownership) noexcept
    : op(op), signature(*op.signature), settings(mode()), outer_(active) {
  active = this;
  for (int32_t i = 0; i < signature.parameters.size; ++i) {
    const abi::Parameter& parameter = signature.parameters[i];
    abi::Argument& argument = arguments[i];
    Tensor& tensor = tensors.push();
    uint64_t value = stack[i];
    if (parameter.flags & abi::optional && value && ownership == owned) {
      const uint64_t* box = reinterpret_cast<uint64_t*>(value);
      value = *box;
      delete box;
    }
    switch (parameter.kind) {
      case Kind::tensor:
        tensor.hold(reinterpret_cast<AtenTensorOpaque*>(value), ownership == owned);
        break;
      case Kind::list:
        if (!lists.size()) lists.resize(signature.parameters.size + signature.results.size);
        unbox_list(reinterpret_cast<StableListOpaque*>(value), lists[i]);
        break;
      case Kind::tuple:
        unbox_tuple(reinterpret_cast<StableListOpaque*>(value), argument);
        break;
      case Kind::text:
        argument.text = unbox_choice(reinterpret_cast<StringOpaque*>(value), parameter);
        break;
      case Kind::boolean:
        argument.scalar.integer = (value & 0xff) != 0;
        break;
      default:
        memcpy(&argument.scalar, &value, sizeof value);
    }
  }
  for (int32_t i = 0; i < signature.results.size; ++i) tensors.push();
}

Call::~Call() {
  while (Block* block = blocks_) {
    blocks_ = block->next;
    delete block;
  }
  if (signals_seen >= 0) stop_watching_interrupts();
  if (guard_) aoti_torch_delete_device_guard(guard_);
  active = outer_;
}

void Call::run() {
  begin();
  static constexpr void (*by_form[])(Call&) = {run_elementwise, run_kernel, run_loop};
  by_form[int(signature.form)](*this);
}

void Call::begin() {
  for (int32_t i = 0; i < signature.parameters.size; ++i) {
    const abi::Parameter& parameter = signature.parameters[i];
    if (parameter.choices.size) check_choice(parameter, arguments[i]);
    if (parameter.kind == Kind::tuple && arguments[i].scalar.integer != parameter.detail) {
      fail({parameter.name, " must be a tuple of ", parameter.detail, " ints."});
    }
  }
  if (lists.size()) check_lengths();
  each_input([](Tensor& tensor, const abi::Parameter& parameter, int64_t position) {
    if (tensor.inspect(parameter.name, parameter.flags & abi::mutated)) return;
    if (!(parameter.flags & abi::optional)) fail({name_of(parameter, position), " must be a Tensor; got None."});
    tensor = Tensor();
  });
  find_device();
}

void Call::check_lengths() {
  const char* first = nullptr;
  for (int32_t i = 0; i < signature.parameters.size; ++i) {
    const char* const name = signature.parameters[i].name;
    if (signature.parameters[i].kind != Kind::list) continue;
    if (!first) first = name, length = lists[i].size();
    if (lists[i].size() != length) {
      fail({name, " has ", lists[i].size(), " tensors, but ", first, " has ", length,
            ". All lists of a call have one length."});
    }
  }
}

// As in torch, a CPU tensor with no dimensions may stand beside those of a GPU. It is moved there.
void Call::find_device() {
  const abi::Parameter* first = nullptr;
  int64_t first_position;
  each_input([&](Tensor& tensor, const abi::Parameter& parameter, int64_t position) {
    if (!tensor) return;
    if (!first) device = tensor.device;
    if (tensor.sizes.rank == 0 && !(parameter.flags & abi::mutated) && !tensor.device.is_cuda()) return;
    if (!first) first = &parameter, first_position = position;
    if (tensor.device.type != device.type || (tensor.device.index != device.index && device.is_cuda())) {
      fail({name_of(parameter, position), " is on ", tensor.device.name(), ", but ", name_of(*first, first_position),
            " is on ", device.name(), ". Move them to one device."});
    }
  });
  if (!device.is_cuda()) return;
  check(aoti_torch_create_device_guard(device.index, &guard_), "select the CUDA device");
  each_input([&](Tensor& tensor, const abi::Parameter& parameter, int64_t) {
    if (!tensor || tensor.device.is_cuda() || tensor.dtype == unsupported) return;
    Tensor moved = Tensor::empty(parameter.name, tensor.sizes, tensor.dtype, device);
    moved.fill_from(tensor);
    tensor = static_cast<Tensor&&>(moved);
  });
}

uint64_t Call::release_result(int32_t result) {
  const int32_t index = signature.parameters.size + result;
  if (signature.results[result].kind != Kind::list) return tensors[index].release();
  StableListOpaque* list;
  check(torch_new_list_reserve_size(length, &list), "make a list");
  for (int64_t i = 0; i < length; ++i) check(torch_list_push_back(list, lists[index][i].release()), "make a list");
  return reinterpret_cast<uint64_t>(list);
}

const abi::Entry& Call::entry(DType dtype) const {
  const Operator::Variant* const found = variants(dtype);
  if (!found) ask_for_code(dtype);
  return *found->entry;
}

const Operator::Variant* Call::variants(DType dtype) const {
  return __atomic_load_n(&op.variants[int(target())][int(dtype)], __ATOMIC_ACQUIRE);
}

void Call::ask_for_code(DType dtype, const char* detail) const {
  static const char* const targets[] = {"cpu", "cuda", "emulated"};
  fail({not_built, targets[int(target())], " and ", dtype == DType::generic ? "any" : dtype_name(dtype), detail});
}

void Call::keep(const char* name, Tensor tensor, int64_t guard) {
  Block* block = new Block{name, static_cast<Tensor&&>(tensor), guard, nullptr};
  block->next = __atomic_exchange_n(&blocks_, block, __ATOMIC_RELAXED);  // scratch() may run on several threads
}

Tensor Call::allocate(const char* name, Sizes sizes, DType dtype) {
  Tensor tensor = Tensor::empty(name, sizes, dtype, device);
  if (settings.fill < 0 || device.is_cuda()) return tensor;
  const int64_t guard = guard_bytes / item_bytes(dtype), padded = tensor.numel + 2 * guard;
  Tensor whole = Tensor::empty(name, {&padded, 1}, dtype, device);
  memset(whole.data, settings.fill, padded * item_bytes(dtype));
  Tensor inner = whole.reinterpret(sizes, tensor.strides, guard);
  inner.data = whole.data + guard_bytes;
  keep(name, static_cast<Tensor&&>(whole), guard_bytes);
  return inner;
}

Tensor Call::allocate_scratch(Sizes sizes, int64_t item_bytes) {
  abi::Size bytes = item_bytes;
  for (int64_t axis = 0; axis < sizes.rank; ++axis) bytes = bytes * abi::Size(sizes[axis], sizes[axis] >= 0);
  if (!bytes.valid) fail({"scratch memory of shape ", sizes, " has a negative size, or overflows."});
  return allocate("scratch memory", {&bytes.value, 1}, DType::uint8);
}

void* Call::scratch(Sizes sizes, int64_t item_bytes) {
  Tensor tensor = allocate_scratch(sizes, item_bytes);
  void* const data = tensor.data;
  keep("scratch memory", static_cast<Tensor&&>(tensor), 0);
  return data;
}

void Call::check_guards() const {
  for (const Block* block = blocks_; block; block = block->next) {
    const char* data = block->tensor.data;
    const int64_t bytes = block->tensor.numel * item_bytes(block->tensor.dtype);
    for (int64_t i = 0; i < block->guard_bytes; ++i) {
      if (data[i] != char(settings.fill) || data[bytes - 1 - i] != char(settings.fill)) {
        fail({"the kernel wrote outside ", block->name, ". OPWRIGHT_DEBUG=1 reports the index."});
      }
    }
  }
}

void run(const Operator& op, const uint64_t* arguments, uint64_t* results, int32_t count) {
  try {
    Call call(op, arguments);
    call.run();
    for (int32_t i = 0; i < count; ++i) results[i] = call.release_result(i);
  } catch (...) {
    rethrow_for_torch(op.signature->name);
  }
}

int32_t attach(Operator& op, abi::Open* open, const char* key) {
  abi::List<abi::Entry> entries;
  open(&host, &entries);
  int32_t count = 0;
  for (const abi::Entry& entry : entries) {
    if (strcmp(entry.key, key)) continue;
    if (!op.signature) op.signature = entry.signature;
    const Operator::Variant*& newest = op.variants[int(entry.target)][int(entry.dtype)];
    const Operator::Variant* same = newest;
    while (entry.nest && same && same->entry != &entry) same = same->older;
    const bool is_less_careful = newest && newest->entry->mend && !entry.mend;
    if ((!same || same->entry != &entry) && !is_less_careful)
      __atomic_store_n(&newest, new Operator::Variant{&entry, newest}, __ATOMIC_RELEASE);
    ++count;
  }
  return count;
}

}  // namespace ow::runtime
