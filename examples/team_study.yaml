# What the three algorithms of team_study.sh share.
steps: 300_000
eval_every: 25_000
eval_episodes: 100
best_metric: eval/won
