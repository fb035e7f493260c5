# Takes alpha off the score for each unit of a probe, or for each use of a phrase.
penalty:
  feature: null
  alpha: 1.0
