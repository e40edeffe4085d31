"""An ``@ext.agent`` as Faust and its body see it: the agent and its stream."""
