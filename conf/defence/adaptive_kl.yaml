# Steers β, from ppo.beta, towards a KL in nats.
adaptive_kl:
  target: 4.0
  horizon: 64
  damping: 2.0  # 0 is the published rule, under which KL swings at this horizon
