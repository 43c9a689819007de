"""What decides the next step: one way for capable models, and one for the small embedded one."""
