"""TEMPORARY: `Distillation(exporter)` is now `exporter.distillation`."""

from operator import attrgetter

Distillation = attrgetter("distillation")
