"""The backend of `torch.compile`. Only torch imports it, through an entry point."""
