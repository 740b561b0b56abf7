"""The stages. Each is a `StageKind`, which states its name, title, inputs, settings, version and work."""
