"""Recording a tool call by its name and arguments, and the rules for skipping one."""
