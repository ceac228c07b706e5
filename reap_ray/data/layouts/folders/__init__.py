"""Class folders: `companions` drops masks, `descent` passes splits, and `classes` reads them."""
