"""Tables of the PTX instruction set. They say less than ptxas knows, and the tests hold them to what it says."""
