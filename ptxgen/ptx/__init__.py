"""PTX as data: the IR, its parser and printer, targets, and NVIDIA's offline tools."""
