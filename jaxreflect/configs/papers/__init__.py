"""Papers' settings, as far as we know them. None has been run at that size.

    jaxreflect train --config papers/sdpo --workdir gs://BUCKET/sdpo --config.data.train=FILE

The method's own settings are its defaults. `papers/sdpo:grpo` gives GRPO at its own defaults, with the same model and
batch. Each file says which values are the paper's. The others are our choice.
"""
