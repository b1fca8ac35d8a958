"""Strong scores for label sets: several kinds of scorer, trained out of fold and blended."""
