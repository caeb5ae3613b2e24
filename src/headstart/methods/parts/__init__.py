"""The stretches of phases that methods are composed of."""
