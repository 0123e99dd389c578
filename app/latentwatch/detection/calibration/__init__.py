"""Find what healthy windows look like, so that statistics become p-values."""
