"""The layers, protocols and objectives that several kinds of component share."""
