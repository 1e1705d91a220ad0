"""C++ programs on a virtual XRE and XDNN. They run in a process of their own, over a socket."""
