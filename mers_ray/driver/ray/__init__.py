"""Everything that touches Ray. Modules that import it are themselves imported only after `start`."""
