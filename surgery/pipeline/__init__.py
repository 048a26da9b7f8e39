"""One model on its way through the rules: the options, the job and the results."""
