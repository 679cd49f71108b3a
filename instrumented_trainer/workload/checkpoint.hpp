#pragma once

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "instrumented_trainer/workload/autocast.hpp"
#include "instrumented_trainer/workload/recomputation.hpp"
#include "instrumented_trainer/workload/workload.hpp"

namespace ampscope::trainer {

/// Activation checkpointing: keeps only a function's inputs, and runs it again in backward. The function may
/// draw no random numbers. Its parameters are inputs of the node, so that their gradients arrive through the
/// outer graph, once each, where the allreduce strategies look for them.
class Checkpoint : public torch::autograd::Function<Checkpoint> {
 public:
  using Body = std::function<at::Tensor(const Tensors& inputs)>;

  static at::Tensor run(const Body& body, Tensors inputs, const Tensors& parameters) {
    const auto recipe = c10::make_intrusive<Recipe>();
    recipe->body = body;
    recipe->inputs = std::ssize(inputs);
    recipe->autocast = Autocast::current_type(inputs.front().device().type());
    inputs.insert(inputs.end(), parameters.begin(), parameters.end());
    return apply(at::TensorList(inputs), recipe);
  }

  struct Recipe : torch::CustomClassHolder {
    Body body;
    std::ptrdiff_t inputs = 0;  ///< How many of the node's tensors come before the parameters.
    std::optional<at::ScalarType> autocast;
  };

  static at::Tensor forward(torch::autograd::AutogradContext* context, at::TensorList tensors,
                            const c10::intrusive_ptr<Recipe>& recipe) {
    context->save_for_backward(tensors.vec());
    context->saved_data["recipe"] = c10::IValue::make_capsule(recipe);
    return recipe->body({tensors.begin(), tensors.begin() + recipe->inputs});
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& output_gradient) {
    const auto capsule = context->saved_data["recipe"].toCapsule();
    const auto& recipe = static_cast<const Recipe&>(*capsule);
    Tensors tensors = context->get_saved_variables();
    for (std::ptrdiff_t i = 0; i < recipe.inputs; ++i) tensors[i] = tensors[i].detach().requires_grad_();
    const at::Tensor output = [&] {
      const at::AutoGradMode with_graph(true);
      const Recomputation again;
      const Autocast autocast(tensors.front().device().type(), recipe.autocast);
      return recipe.body({tensors.begin(), tensors.begin() + recipe.inputs});
    }();
    Tensors gradients = torch::autograd::grad({output}, tensors, output_gradient);
    gradients.emplace_back();  // The recipe's.
    return gradients;
  }
};

}  // namespace ampscope::trainer
