"""Why a model is not finite, or differs from another."""
