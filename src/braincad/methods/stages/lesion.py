"""Feature stages that outline the lesion and describe what lies inside."""

from braincad.methods.stage import Features

FEATURES: tuple[Features, ...] = ()
