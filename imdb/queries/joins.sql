-- Joins over the IMDb tables. Each lists its tables in the order in which one would describe them.

-- The first film that each of the large American producers made about a heist.
SELECT cn.name, min(t.production_year) AS first_year
FROM company_name cn, movie_companies mc, title t, movie_keyword mk, keyword k
WHERE cn.id = mc.company_id AND mc.movie_id = t.id AND t.id = mk.movie_id AND mk.keyword_id = k.id
  AND cn.country_code = '[us]' AND cn.id < 20 AND mc.company_type_id = 2 AND k.keyword = 'heist'
GROUP BY cn.name;

-- Credits in the 250 best films, by role.
SELECT rt.role, count(*) AS credits
FROM role_type rt, cast_info ci, title t, movie_info_idx rank, info_type it
WHERE rt.id = ci.role_id AND ci.movie_id = t.id AND t.id = rank.movie_id
  AND rank.info_type_id = it.id AND it.info = 'top 250 rank'
GROUP BY rt.role;

-- Actresses in Swedish horror.
SELECT count(DISTINCT n.id) AS actresses
FROM name n, cast_info ci, movie_info genre, movie_info country
WHERE n.id = ci.person_id AND ci.movie_id = genre.movie_id AND genre.movie_id = country.movie_id
  AND n.gender = 'f' AND genre.info_type_id = 3 AND genre.info = 'Horror'
  AND country.info_type_id = 8 AND country.info = 'Sweden';

-- The genres of what Japanese companies have released since 2010.
SELECT mi.info AS genre, count(*) AS releases
FROM movie_info mi, title t, movie_companies mc, company_name cn
WHERE mi.movie_id = t.id AND t.id = mc.movie_id AND mc.company_id = cn.id
  AND mi.info_type_id = 3 AND t.production_year >= 2010 AND cn.country_code = '[jp]'
GROUP BY mi.info;

-- People who played a detective in a film about time travel.
SELECT min(n.name) AS first_name, count(*) AS parts
FROM name n, cast_info ci, char_name chn, title t, movie_keyword mk, keyword k
WHERE n.id = ci.person_id AND ci.person_role_id = chn.id AND ci.movie_id = t.id
  AND t.id = mk.movie_id AND mk.keyword_id = k.id
  AND chn.name LIKE '%Detective%' AND t.kind_id = 1 AND k.keyword = 'time-travel';

-- Titles that were followed by a better rated one.
SELECT count(*) AS pairs
FROM movie_info_idx before, title t1, movie_link ml, link_type lt, title t2, movie_info_idx after
WHERE before.movie_id = t1.id AND t1.id = ml.movie_id AND ml.link_type_id = lt.id
  AND ml.linked_movie_id = t2.id AND t2.id = after.movie_id
  AND lt.link = 'followed by' AND before.info_type_id = 101 AND after.info_type_id = 101
  AND after.info > before.info;

-- Directors with a biography, and the other names of their early films.
SELECT count(*) AS names, min(aka.title) AS first_title
FROM person_info pi, cast_info ci, title t, aka_title aka, role_type rt, info_type it
WHERE pi.person_id = ci.person_id AND ci.movie_id = t.id AND t.id = aka.movie_id
  AND ci.role_id = rt.id AND pi.info_type_id = it.id
  AND rt.role = 'director' AND it.info = 'mini biography' AND t.production_year < 1940;

-- Keywords of the worst films.
SELECT count(*) AS uses, min(k.keyword) AS first_keyword
FROM keyword k, movie_keyword mk, title t, movie_companies mc, movie_info_idx rank
WHERE k.id = mk.keyword_id AND mk.movie_id = t.id AND t.id = mc.movie_id AND t.id = rank.movie_id
  AND rank.info_type_id = 113;

-- Voices in video games, under any of their names.
SELECT count(*) AS names
FROM aka_name an, name n, cast_info ci, title t, kind_type kt
WHERE an.person_id = n.id AND n.id = ci.person_id AND ci.movie_id = t.id AND t.kind_id = kt.id
  AND ci.note LIKE '(voice%' AND kt.kind = 'video game' AND t.production_year > 2005;

-- Verified casts of well rated French films.
SELECT t.production_year, count(*) AS credits
FROM cast_info ci, title t, complete_cast cc, comp_cast_type status, movie_info_idx rating,
  movie_companies mc, company_name cn
WHERE ci.movie_id = t.id AND t.id = cc.movie_id AND cc.status_id = status.id
  AND t.id = rating.movie_id AND t.id = mc.movie_id AND mc.company_id = cn.id
  AND status.kind = 'complete+verified' AND rating.info_type_id = 101 AND rating.info >= '8.0'
  AND cn.country_code = '[fr]' AND t.kind_id = 1
GROUP BY t.production_year;

-- People who both wrote and acted in one recent title.
SELECT count(DISTINCT n.id) AS people
FROM name n, cast_info acted, cast_info wrote, title t
WHERE n.id = acted.person_id AND acted.person_id = wrote.person_id
  AND acted.movie_id = wrote.movie_id AND wrote.movie_id = t.id
  AND acted.role_id IN (1, 2) AND wrote.role_id = 4 AND t.production_year > 2000;

-- Composers of German westerns about revenge, with the films' votes.
SELECT min(n.name) AS composer, max(votes.info) AS votes, count(*) AS matches
FROM name n, cast_info ci, role_type rt, title t, kind_type kt, movie_info genre,
  movie_info_idx votes, movie_companies mc, company_name cn, movie_keyword mk, keyword k
WHERE n.id = ci.person_id AND ci.role_id = rt.id AND ci.movie_id = t.id AND t.kind_id = kt.id
  AND t.id = genre.movie_id AND t.id = votes.movie_id AND t.id = mc.movie_id
  AND mc.company_id = cn.id AND t.id = mk.movie_id AND mk.keyword_id = k.id
  AND rt.role = 'composer' AND kt.kind = 'movie' AND genre.info = 'Western'
  AND votes.info_type_id = 100 AND cn.country_code = '[de]' AND k.keyword = 'revenge';
