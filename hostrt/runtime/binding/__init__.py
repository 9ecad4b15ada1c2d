"""From the arguments of a call to the steps of a plan: names, types, shapes, scalars and the launch."""
