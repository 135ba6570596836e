"""The learner: named parameter groups, and the losses that train them. It knows only pytrees."""
