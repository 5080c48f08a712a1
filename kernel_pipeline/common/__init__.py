"""What all layers share: settings, device profiles, files, text, progress and cores."""
