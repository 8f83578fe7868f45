"""Recording a block's launches and running them again: `gt.CommandBuffer`."""
