"""Recording a pass, and reading attention maps and the lens from the record."""
