"""From one YAML file to `Settings`: `document` reads it, `model` says what it may hold, `settings` compiles it."""
