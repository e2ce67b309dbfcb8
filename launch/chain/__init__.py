"""Back-translation and distillation: the stages before and after a run's own training."""
