// The only part that links to PyTorch. After a CUDA operator has made its checks and its launches, the CPU's
// operator computes the result in the device's memory.
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <c10/util/ScopeExit.h>

#include <span>

#include "backlog.hpp"
#include "races.hpp"

namespace {

using at::Tensor;
using c10::IValue;
using null_device::Access;
using Stack = torch::jit::Stack;

bool holds_tensor(const IValue& value) { return value.isTensor() && value.toTensor().defined(); }

Tensor on_host(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_cuda()) return tensor;
  return at::from_blob(null_device::host_view(tensor.data_ptr()), tensor.sizes(), tensor.strides(),
                       tensor.options().device(at::kCPU));
}

IValue on_host(const IValue& value) {
  if (value.isTensor()) return on_host(value.toTensor());
  if (value.isDevice()) return at::Device(at::kCPU);
  if (value.isGenerator()) return {};
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& each : value.toListRef()) list.push_back(on_host(each));
  return list;
}

/// The value for an operator that runs after its launch has returned. It owns nothing of the job's: a
/// stream's order keeps device and pinned memory valid, and other memory is copied now.
IValue for_later(const IValue& value) {
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const IValue& each : value.toListRef()) list.push_back(for_later(each));
    return list;
  }
  if (!holds_tensor(value) || value.toTensor().is_cuda()) return on_host(value);
  const Tensor& tensor = value.toTensor();
  if (tensor.is_pinned())
    return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.options());
  const Tensor copy = tensor.clone();
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) copy.unsafeGetTensorImpl()->set_wrapped_number(true);
  return copy;
}

void touch(const IValue& value, Access access, const c10::OperatorHandle& op) {
  if (value.isList()) {
    for (const IValue& each : value.toListRef()) touch(each, access, op);
  } else if (holds_tensor(value) && value.toTensor().is_cuda()) {
    const Tensor& tensor = value.toTensor();
    null_device::touch(null_device::launches_of_this_thread().last_stream, tensor.data_ptr(),
                       at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize()),
                       access, op.schema().name().c_str());
  }
}

void store(IValue& target, const IValue& result) {
  if (target.isList()) {
    for (std::size_t index = 0; IValue each : target.toListRef()) store(each, result.toListRef()[index++]);
  } else if (!target.isTensor()) {
    target = result;
  } else if (holds_tensor(target) && holds_tensor(result)) {
    const Tensor& to = target.toTensor();
    const Tensor& from = result.toTensor();
    if (to.numel() != from.numel()) to.resize_(from.sizes());  // As after nonzero().
    if (on_host(to).data_ptr() != from.data_ptr()) on_host(to).copy_(from.reshape(to.sizes()));
  }
}

template <typename... Results>
Stack stack_of(const std::tuple<Results...>& results) {
  return std::apply([](const auto&... each) { return Stack{each...}; }, results);
}

/// An operator's call, with its arguments on the host.
class HostCall {
 public:
  HostCall(const c10::OperatorHandle& op, const Stack& arguments) : op_(op) {
    for (const IValue& each : arguments) given_.push_back(on_host(each));
    arguments_ = given_;
  }

  Stack compute() {
    if (is_slow_or_missing_in_half_precision()) widen();
    Stack results = dispatch();
    // Batch norm changes these without saying so, and they may have been widened.
    for (const char* statistic : {"running_mean", "running_var"}) {
      const auto index = op_.schema().argumentIndexWithName(statistic);
      if (index && holds_tensor(given_[*index])) given_[*index].toTensor().copy_(tensor(*index));
    }
    return results;
  }

 private:
  const std::string& name() const { return op_.schema().name(); }
  bool name_has(const char* word) const { return name().find(word) != std::string::npos; }
  IValue& named(const char* argument) { return arguments_[*op_.schema().argumentIndexWithName(argument)]; }
  Tensor tensor(int index) const {
    return arguments_[index].isTensor() ? arguments_[index].toTensor() : Tensor();
  }

  bool is_slow_or_missing_in_half_precision() const {
    return name_has("convolution") || name_has("softmax") || name_has("attention") ||
           name_has("layer_norm") || name_has("batch_norm") || name_has("rms_norm") ||
           (name().ends_with("mm") && !op_.schema().is_mutable());
  }

  void widen() {
    for (IValue& each : arguments_) {
      if (holds_tensor(each) && c10::isReducedFloatingType(each.toTensor().scalar_type()))
        each = each.toTensor().to(at::kFloat);
    }
    if (name().ends_with("softmax")) named("half_to_float") = false;
    if (name().ends_with("softmax_backward_data")) named("input_dtype") = tensor(0).scalar_type();
  }

  /// Some operators exist only on CUDA, and get their nearest relation.
  Stack dispatch() {
    if (name_has("_scaled_dot_product")) return attend();
    if (name() == "aten::_fused_rms_norm_backward") return rms_norm_gradients();
    if (name() == "aten::cudnn_batch_norm") {
      return stack_of(at::native_batch_norm(
          tensor(0), tensor(1), tensor(2), tensor(3), tensor(4), named("training").toBool(),
          named("exponential_average_factor").toDouble(), named("epsilon").toDouble()));
    }
    if (name() == "aten::cudnn_batch_norm_backward") {
      return stack_of(at::native_batch_norm_backward(tensor(1), tensor(0), tensor(2), tensor(3), tensor(4),
                                                     tensor(5), tensor(6), true, named("epsilon").toDouble(),
                                                     {true, true, true}));
    }
    Stack results = arguments_;
    op_.callBoxed(results);
    return results;
  }

  /// Ignores dropout and bias.
  Stack attend() {
    const Tensor query = named("query").toTensor();
    const Tensor key = named("key").toTensor();
    const Tensor value = named("value").toTensor();
    const bool causal = named("is_causal").toBool();
    const auto scale = named("scale").toOptional<double>();
    auto [output, sums] =
        at::_scaled_dot_product_flash_attention_for_cpu(query, key, value, 0, causal, {}, scale);
    // Ring attention joins its blocks by these sums. Only flash attention has them in the CPU's shape.
    if (!name_has("backward")) return name_has("flash") ? Stack{output, sums} : Stack{output};
    if (name_has("flash"))
      std::tie(output, sums) = std::pair(named("out").toTensor(), named("logsumexp").toTensor());
    return stack_of(at::_scaled_dot_product_flash_attention_for_cpu_backward(
        tensor(0), query, key, value, output, sums, 0, causal, {}, scale));
  }

  /// Of y = n * weight, where n = input * rstd is each row scaled to a mean square of 1.
  Stack rms_norm_gradients() {
    const Tensor rstd = named("rstd").toTensor().reshape({-1, 1});
    const auto in_rows = [&](const Tensor& each) { return each.reshape({rstd.size(0), -1}); };
    const Tensor normalized = in_rows(named("input").toTensor()).mul(rstd);
    const Tensor of_output = in_rows(named("grad_out").toTensor());
    const IValue& weight = named("weight");
    const Tensor of_normalized =
        holds_tensor(weight) ? of_output.mul(weight.toTensor().flatten()) : of_output;
    const Tensor along_row = normalized.mul(of_normalized.mul(normalized).mean(1, true));
    return {of_normalized.sub(along_row).mul(rstd), of_output.mul(normalized).sum(0)};
  }

  const c10::OperatorHandle& op_;
  Stack given_;
  Stack arguments_;
};

/// Attention ignores its dropout.
bool is_random(const c10::OperatorHandle& op) {
  return op.hasTag(at::Tag::nondeterministic_seeded) &&
         !op.schema().name().starts_with("aten::_scaled_dot_product");
}

/// While it lives, this thread's operators are plain ones that nobody observes.
struct Unobserved {
  c10::impl::ExcludeDispatchKeyGuard plain{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                           c10::autocast_dispatch_keyset | c10::python_ks};
  at::DisableRecordFunctionGuard unseen;
};

void compute_later(cudaStream_t stream, const c10::OperatorHandle& op, Stack arguments, Stack outputs) {
  for (IValue& each : arguments) each = for_later(each);
  for (IValue& each : outputs) each = for_later(each);
  null_device::in_order(stream,
                        [op, arguments = std::move(arguments), outputs = std::move(outputs)]() mutable {
                          const Unobserved unobserved;
                          at::internal::lazy_init_num_threads();
                          const Stack results = HostCall(op, arguments).compute();
                          for (std::size_t index = 0; index < results.size(); ++index) {
                            // It is too late to grow a buffer that only the CPU fills, such as log_sigmoid's.
                            if (!holds_tensor(outputs[index]) || outputs[index].toTensor().numel() > 0)
                              store(outputs[index], results[index]);
                          }
                        });
}

Stack compute_on_host(const c10::OperatorHandle& op, const Stack& arguments) {
  if (!is_random(op)) return HostCall(op, arguments).compute();

  // Random numbers follow the device's generator, and leave the CPU's as it was.
  at::Generator host = at::globalContext().defaultGenerator(at::kCPU);
  const at::Generator device = at::globalContext().defaultGenerator(at::kCUDA);
  const auto restore = c10::make_scope_exit([&, saved = host.get_state()] { host.set_state(saved); });
  constexpr std::uint64_t kSeedStride = 7919;
  host.set_current_seed(device.current_seed() + kSeedStride * device.get_offset());
  return HostCall(op, arguments).compute();
}

/// CUDA's operator would size its result by a count that no kernel has computed. The copies synchronise, as
/// it does.
void select_on_host(const c10::OperatorHandle& op, Stack* stack) {
  const Unobserved unobserved;
  const auto arguments = std::span(*stack).last(op.schema().arguments().size());
  const at::Device device = arguments.front().toTensor().device();
  for (IValue& each : arguments) each = each.toTensor().cpu();
  op.callBoxed(stack);
  stack->back() = stack->back().toTensor().to(device);
}

class Computing : public c10::OperatorKernel {
 public:
  explicit Computing(c10::SafeKernelFunction real) : real_(std::move(real)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    thread_local bool is_nested = false;
    if (is_nested) return real_.callBoxed(op, keys, stack);
    if (op.operator_name() == c10::OperatorName("aten::masked_select", "")) return select_on_host(op, stack);
    is_nested = true;
    const auto leave = c10::make_scope_exit([] { is_nested = false; });

    const Stack arguments(stack->end() - std::ssize(op.schema().arguments()), stack->end());
    const long kernels_before = null_device::launches_of_this_thread().kernels;
    real_.callBoxed(op, keys, stack);
    if (kernels_before == null_device::launches_of_this_thread().kernels) return;

    const auto outputs = stack->end() - std::ssize(op.schema().returns());
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      const bool writes = op.schema().is_mutable({c10::SchemaArgType::input, index});
      touch(arguments[index], writes ? Access::writes : Access::reads, op);
    }
    std::for_each(outputs, stack->end(), [&](const IValue& each) { touch(each, Access::writes, op); });

    const Unobserved unobserved;
    cudaStream_t stream = null_device::launches_of_this_thread().last_stream;
    // A random operator borrows the CPU's generator, which only the job's own thread may do.
    if (is_random(op)) null_device::wait_while_held_up(stream);
    if (null_device::is_held_up(stream)) return compute_later(stream, op, arguments, {outputs, stack->end()});
    const Stack results = compute_on_host(op, arguments);
    for (std::size_t index = 0; index < results.size(); ++index) store(outputs[index], results[index]);
  }

 private:
  c10::SafeKernelFunction real_;
};

struct Silence : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

[[gnu::constructor]] void wrap_cuda_operators() {
  // The dispatcher warns of each kernel that is overridden.
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  auto& registrations = null_device::immortal<std::vector<c10::RegistrationHandleRAII>>();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::")) continue;
    const bool launches_itself = name.name == "aten::copy_" || name.name == "aten::convolution";
    if (!launches_itself && !op->hasKernelForDispatchKey(c10::DispatchKey::CUDA)) continue;
    auto kernel = std::make_unique<Computing>(op->getComputedKernelForDispatchKey(c10::DispatchKey::CUDA));
    registrations.push_back(dispatcher.registerImpl(
        name, c10::DispatchKey::CUDA, c10::KernelFunction::makeFromBoxedFunctor(std::move(kernel)), {},
        nullptr, "null device"));
  }
}

}  // namespace
