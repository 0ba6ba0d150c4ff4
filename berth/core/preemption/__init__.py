"""The one preemption engine. Plugins supply the rules; it finds the victims and sees the plan through."""
