"""Source methods: what a backbone is trained with."""
