"""Values that the job measures of its gradients, weights and activations."""
