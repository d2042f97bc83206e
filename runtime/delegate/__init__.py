"""Ahead-of-time lowering: ScriptModules whose methods run compiled programs."""
