"""What every program must satisfy, whether it was compiled or loaded."""
