"""The nodes of graphs: each node has one label, which its neighbours bear on."""
