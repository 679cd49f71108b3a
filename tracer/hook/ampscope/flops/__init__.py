"""The operators of one step with their shapes, from which the analyzers count its FLOPs."""
