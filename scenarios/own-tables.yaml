# A pattern for your own tables and SQL, filled in for a Stack Exchange site's dump:
# simulate own-tables --set data.path=FOLDER --set workload.train=OLD.sql --set workload.drift=NEW.sql
about: Joins over a Stack Exchange site spread to more tables, while its rows arrive by date.
data:
  kind: tables
  arrive_by:
    badges: date
    comments: creationdate
    postlinks: creationdate
    posts: creationdate
    users: creationdate
    votes: creationdate
  until: 2014-12-31
model: mscn
arms: [stock, static, fine-tune, warper, hybrid, oracle]
settings: [joins]
workload:
  train: old.sql
  train_tables: [badges, comments, posts, users]
  drift: new.sql
timeline:
  - changes: [{kind: arrive, until: 2017-12-31}]
timing: {min_tables: 3, timeout_seconds: 2}
expect:
  max_gmq_ratio: 1
  max_failures: 0
