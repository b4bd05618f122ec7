warper_baseline: 1
partitions: 4
queries:
- name: q01
  time_ms: 19.5..21.3
  work:
    scanned: 299814
    grouped: 295560
    sorted: 4
    batches: 130..133
    memory: 10490232..13374440
  plan: |
    sort by l_returnflag, l_linestatus | rows=4 sorted=4
      group by l_returnflag, l_linestatus | rows=4 grouped=295560
        filter on l_shipdate | rows=295560
          scan lineitem | rows=299814 scanned=299814
- name: q02
  time_ms: 16.6..18
  work:
    scanned: 91060
    joined: 57059
    built: 348
    grouped: 8720
    batches: 53
    memory: 3079607
  plan: |
    limit | rows=17
      top by s_acctbal, n_name, s_name, p_partkey | rows=17
        LeftSemi join (broadcast hash) on p_partkey = ps_partkey, ps_supplycost = min(partsupp.ps_supplycost... | rows=17 joined=6290 built=22
          Inner join (broadcast hash) on r_regionkey = n_regionkey | rows=22 joined=170 built=1
            filter on r_name | rows=1
              scan region | rows=5 scanned=5
            Inner join (broadcast hash) on n_nationkey = s_nationkey | rows=148 joined=296 built=25
              scan nation | rows=25 scanned=25
              Inner join (broadcast hash) on ps_suppkey = s_suppkey | rows=148 joined=648 built=148
                Inner join (broadcast hash) on p_partkey = ps_partkey | rows=148 joined=296 built=37
                  send keys | rows=37
                    filter on p_size, p_type | rows=37
                      scan part | rows=10000 scanned=10000
                  scan partsupp | rows=148 scanned=40000
                scan supplier | rows=500 scanned=500
          group by ps_partkey | rows=6273 grouped=8720
            Inner join (broadcast hash) on s_suppkey = ps_suppkey | rows=8720 joined=48720 built=109
              Inner join (broadcast hash) on n_nationkey = s_nationkey | rows=109 joined=609 built=5
                RightSemi join (broadcast hash) on r_regionkey = n_regionkey | rows=5 joined=30 built=1
                  filter on r_name | rows=1
                    scan region | rows=5 scanned=5
                  scan nation | rows=25 scanned=25
                scan supplier | rows=500 scanned=500
              scan partsupp | rows=40000 scanned=40000
- name: q03
  time_ms: 22.6..24.3
  work:
    scanned: 382314
    joined: 47574
    built: 9516
    grouped: 1623
    batches: 83..86
    memory: 1204976..1699980
  plan: |
    limit | rows=10
      top by sum(lineitem.l_extendedprice * Int64(1) - lineitem.l_discount), o_orderdate | rows=29
        group by l_orderkey, o_orderdate, o_shippriority | rows=632 grouped=1623
          Inner join (broadcast hash) on o_orderkey = l_orderkey | rows=1623 joined=3246 built=7927
            send keys | rows=7927
              Inner join (broadcast hash) on c_custkey = o_custkey | rows=7927 joined=44328 built=1589
                filter on c_mktsegment | rows=1589
                  scan customer | rows=7500 scanned=7500
                filter on o_orderdate | rows=36401
                  scan orders | rows=75000 scanned=75000
            filter on l_orderkey, l_shipdate | rows=1623
              scan lineitem | rows=299814 scanned=299814
- name: q04
  time_ms: 13..15.2
  work:
    scanned: 374814
    joined: 9490
    built: 2765
    grouped: 2539
    sorted: 5
    batches: 67..69
    memory: 10935007..11362299
  plan: |
    sort by o_orderpriority | rows=5 sorted=5
      group by o_orderpriority | rows=5 grouped=2539
        LeftSemi join (broadcast hash) on o_orderkey = l_orderkey | rows=2539 joined=9490 built=2765
          send keys | rows=2765
            filter on o_orderdate | rows=2765
              scan orders | rows=75000 scanned=75000
          filter on l_commitdate, l_orderkey, l_receiptdate | rows=6951
            scan lineitem | rows=299814 scanned=299814
- name: q05
  time_ms: 21.5..23.9
  work:
    scanned: 382844
    joined: 49921
    built: 4201
    grouped: 416
    sorted: 5
    batches: 49..54
    memory: 11621024..12407440
  plan: |
    sort by sum(lineitem.l_extendedprice * Int64(1) - lineitem.l_discount) | rows=5 sorted=5
      group by n_name | rows=5 grouped=416
        Inner join (broadcast hash) on s_suppkey = l_suppkey, s_nationkey = c_nationkey | rows=416 joined=9339 built=500
          send keys | rows=500
            scan supplier | rows=500 scanned=500
          Inner join (broadcast hash) on o_orderkey = l_orderkey | rows=8923 joined=17846 built=2202
            send keys | rows=2202
              Inner join (broadcast hash) on c_custkey = o_custkey | rows=2202 joined=13713 built=1493
                Inner join (broadcast hash) on n_nationkey = c_nationkey | rows=1493 joined=8993 built=5
                  Inner join (broadcast hash) on r_regionkey = n_regionkey | rows=5 joined=30 built=1
                    filter on r_name | rows=1
                      scan region | rows=5 scanned=5
                    filter on n_nationkey | rows=25
                      scan nation | rows=25 scanned=25
                  filter on c_nationkey | rows=7500
                    scan customer | rows=7500 scanned=7500
                filter on o_orderdate | rows=11511
                  scan orders | rows=75000 scanned=75000
            scan lineitem | rows=8923 scanned=299814
- name: q06
  time_ms: 5.76..8
  work:
    scanned: 299814
    grouped: 5899
    batches: 50..52
    memory: 192..320
  plan: |
    group | rows=1 grouped=5899
      filter on l_discount, l_quantity, l_shipdate | rows=5899
        scan lineitem | rows=299814 scanned=299814
- name: q07
  time_ms: 28.6..32.7
  work:
    scanned: 382864
    joined: 41553
    compared: 628
    built: 6464
    grouped: 306
    sorted: 4
    batches: 82..92
    memory: 11929764..12781228
  plan: |
    sort by supp_nation, cust_nation, l_year | rows=4 sorted=4
      group by supp_nation, cust_nation, l_year | rows=4 grouped=306
        Inner join (broadcast hash) on s_suppkey = l_suppkey | rows=306 joined=7291 built=46
          Inner join (broadcast hash) on n_nationkey = s_nationkey | rows=46 joined=546 built=2
            filter on n_name | rows=2
              scan nation | rows=25 scanned=25
            scan supplier | rows=500 scanned=500
          Inner join (broadcast hash) on o_orderkey = l_orderkey | rows=6985 joined=13970 built=5832
            send keys | rows=5832
              Inner join (broadcast hash) on c_custkey = o_custkey | rows=5832 joined=11664 built=582
                send keys | rows=582
                  Inner join (broadcast hash) on n_nationkey = c_nationkey | rows=582 joined=8082 built=2
                    filter on n_name | rows=2
                      scan nation | rows=25 scanned=25
                    scan customer | rows=7500 scanned=7500
                filter on o_custkey | rows=5832
                  scan orders | rows=75000 scanned=75000
            filter on l_orderkey, l_shipdate | rows=6985
              scan lineitem | rows=299814 scanned=299814
- name: q08
  time_ms: 29.9..32.4
  work:
    scanned: 392869
    joined: 43568
    built: 3403
    grouped: 130
    sorted: 2
    batches: 54..60
    memory: 11272077..11572097
  plan: |
    sort by o_year | rows=2 sorted=2
      group by o_year | rows=2 grouped=130
        Inner join (broadcast hash) on r_regionkey = n_regionkey | rows=130 joined=803 built=1
          filter on r_name | rows=1
            scan region | rows=5 scanned=5
          Inner join (broadcast hash) on n_nationkey = s_nationkey | rows=673 joined=1346 built=25
            scan nation | rows=25 scanned=25
            Inner join (broadcast hash) on n_nationkey = c_nationkey | rows=673 joined=1346 built=25
              send keys | rows=25
                scan nation | rows=25 scanned=25
              Inner join (broadcast hash) on o_custkey = c_custkey | rows=673 joined=8173 built=673
                Inner join (broadcast hash) on l_orderkey = o_orderkey | rows=673 joined=23464 built=2109
                  Inner join (broadcast hash) on s_suppkey = l_suppkey | rows=2109 joined=4218 built=500
                    scan supplier | rows=500 scanned=500
                    Inner join (broadcast hash) on p_partkey = l_partkey | rows=2109 joined=4218 built=70
                      send keys | rows=70
                        filter on p_type | rows=70
                          scan part | rows=10000 scanned=10000
                      scan lineitem | rows=2109 scanned=299814
                  filter on o_orderdate | rows=22791
                    scan orders | rows=75000 scanned=75000
                filter on c_nationkey | rows=7500
                  scan customer | rows=7500 scanned=7500
- name: q09
  time_ms: 32..34.6
  work:
    scanned: 425339
    joined: 446846
    built: 19942
    grouped: 16652
    sorted: 175
    batches: 101
    memory: 13224790..14123650
  plan: |
    sort by nation, o_year | rows=175 sorted=175
      group by nation, o_year | rows=175 grouped=16652
        Inner join (broadcast hash) on s_suppkey = l_suppkey | rows=16652 joined=33304 built=500
          Inner join (broadcast hash) on n_nationkey = s_nationkey | rows=500 joined=1000 built=25
            scan nation | rows=25 scanned=25
            scan supplier | rows=500 scanned=500
          Inner join (broadcast hash) on l_orderkey = o_orderkey | rows=16652 joined=91652 built=16652
            Inner join (broadcast hash) on p_partkey = l_partkey, ps_suppkey = l_suppkey | rows=16652 joined=316466 built=2212
              Inner join (broadcast hash) on p_partkey = ps_partkey | rows=2212 joined=4424 built=553
                send keys | rows=553
                  filter on p_name | rows=553
                    scan part | rows=10000 scanned=10000
                filter on ps_partkey | rows=2212
                  scan partsupp | rows=40000 scanned=40000
              scan lineitem | rows=299814 scanned=299814
            scan orders | rows=75000 scanned=75000
- name: q10
  time_ms: 25.8..28.3
  work:
    scanned: 382339
    joined: 36500
    built: 8706
    grouped: 5800
    batches: 41..47
    memory: 2458505..5002057
  plan: |
    limit | rows=20
      top by sum(lineitem.l_extendedprice * Int64(1) - lineitem.l_discount) | rows=72
        group by c_custkey, c_name, c_acctbal, c_phone, n_name, c_address, c_comment | rows=1908 grouped=5800
          Inner join (broadcast hash) on n_nationkey = c_nationkey | rows=5800 joined=11600 built=25
            scan nation | rows=25 scanned=25
            Inner join (broadcast hash) on o_custkey = c_custkey | rows=5800 joined=13300 built=5800
              Inner join (broadcast hash) on o_orderkey = l_orderkey | rows=5800 joined=11600 built=2881
                send keys | rows=2881
                  filter on o_orderdate | rows=2881
                    scan orders | rows=75000 scanned=75000
                filter on l_returnflag | rows=5800
                  scan lineitem | rows=5800 scanned=299814
              scan customer | rows=7500 scanned=7500
- name: q11
  time_ms: 13.5..14.9
  work:
    scanned: 81050
    joined: 9694
    built: 56
    grouped: 4320
    sorted: 6
    batches: 55
    memory: 11028752..11555376
  plan: |
    ScalarSubqueryExec | rows=7
      sort by sum(partsupp.ps_supplycost * partsupp.ps_availqty) | rows=6 sorted=6
        filter on sum(partsupp.ps_supplycost * partsupp.ps_availqty) | rows=6
          group by ps_partkey | rows=2015 grouped=2160
            Inner join (broadcast hash) on s_suppkey = ps_suppkey | rows=2160 joined=4320 built=27
              send keys | rows=27
                Inner join (broadcast hash) on n_nationkey = s_nationkey | rows=27 joined=527 built=1
                  filter on n_name | rows=1
                    scan nation | rows=25 scanned=25
                  scan supplier | rows=500 scanned=500
              filter on ps_suppkey | rows=2160
                scan partsupp | rows=40000 scanned=40000
      group | rows=1 grouped=2160
        Inner join (broadcast hash) on s_suppkey = ps_suppkey | rows=2160 joined=4320 built=27
          send keys | rows=27
            Inner join (broadcast hash) on n_nationkey = s_nationkey | rows=27 joined=527 built=1
              filter on n_name | rows=1
                scan nation | rows=25 scanned=25
              scan supplier | rows=500 scanned=500
          filter on ps_suppkey | rows=2160
            scan partsupp | rows=40000 scanned=40000
- name: q12
  time_ms: 15.7..17.6
  work:
    scanned: 374814
    joined: 3057
    built: 1585
    grouped: 1585
    sorted: 2
    batches: 27..31
    memory: 10736352..11157172
  plan: |
    sort by l_shipmode | rows=2 sorted=2
      group by l_shipmode | rows=2 grouped=1585
        Inner join (broadcast hash) on l_orderkey = o_orderkey | rows=1585 joined=3057 built=1585
          send keys | rows=1585
            filter on l_commitdate, l_receiptdate, l_shipdate, l_shipmode | rows=1585
              scan lineitem | rows=1585 scanned=299814
          filter on o_orderkey | rows=1472
            scan orders | rows=75000 scanned=75000
- name: q13
  time_ms: 13.2..14
  work:
    scanned: 82500
    joined: 150680
    built: 7500
    grouped: 84090
    sorted: 36
    batches: 65..67
    memory: 10625774..10626018
  plan: |
    sort by count(Int64(1)), c_count | rows=36 sorted=36
      group by c_count | rows=36 grouped=7500
        group by c_custkey | rows=7500 grouped=76590
          Left join (broadcast hash) on c_custkey = o_custkey | rows=76590 joined=150680 built=7500
            scan customer | rows=7500 scanned=7500
            filter on o_comment | rows=74090
              scan orders | rows=75000 scanned=75000
- name: q14
  time_ms: 7.13..11.3
  work:
    scanned: 309814
    joined: 13699
    built: 3699
    grouped: 3699
    batches: 23..27
    memory: 786176..1186436
  plan: |
    group | rows=1 grouped=3699
      Inner join (broadcast hash) on l_partkey = p_partkey | rows=3699 joined=13699 built=3699
        filter on l_shipdate | rows=3699
          scan lineitem | rows=3699 scanned=299814
        scan part | rows=10000 scanned=10000
- name: q15
  time_ms: 12.3..13.5
  work:
    scanned: 301314
    joined: 501
    built: 1
    grouped: 11753
    sorted: 1
    batches: 78..81
    memory: 11334288
  plan: |
    ScalarSubqueryExec | rows=2
      sort by s_suppkey | rows=1 sorted=1
        MaterializedCteExec | rows=1
          group by l_suppkey | rows=500 grouped=11253
            filter on l_shipdate | rows=11253
              scan lineitem | rows=299814 scanned=299814
          Inner join (broadcast hash) on supplier_no = s_suppkey | rows=1 joined=501 built=1
            filter on sum(lineitem.l_extendedprice * Int64(1) - lineitem.l_discount) | rows=1
              MaterializedCteScanExec | rows=500 scanned=500
            scan supplier | rows=500 scanned=500
      group | rows=1 grouped=500
        MaterializedCteScanExec | rows=500 scanned=500
- name: q16
  time_ms: 6.85..11.1
  work:
    scanned: 50500
    joined: 23432
    built: 1466
    grouped: 11704
    sorted: 1421
    batches: 50
    memory: 10932438..11876354
  plan: |
    sort by count(alias1), p_brand, p_type, p_size | rows=1421 sorted=1421
      group by p_brand, p_type, p_size | rows=1421 grouped=5852
        group by p_brand, p_type, p_size, ps_suppkey | rows=5852 grouped=5852
          RightAnti join (broadcast hash) on s_suppkey = ps_suppkey | rows=5852 joined=11712 built=1
            filter on s_comment | rows=1
              scan supplier | rows=500 scanned=500
            Inner join (broadcast hash) on p_partkey = ps_partkey | rows=5860 joined=11720 built=1465
              send keys | rows=1465
                filter on p_brand, p_size, p_type | rows=1465
                  scan part | rows=10000 scanned=10000
              filter on ps_partkey | rows=5860
                scan partsupp | rows=40000 scanned=40000
- name: q17
  time_ms: 23.2..27.7
  work:
    scanned: 609628
    joined: 417
    compared: 197
    built: 203
    grouped: 214
    batches: 39..41
    memory: 889797..1107500
  plan: |
    group | rows=1 grouped=17
      LeftSemi join (broadcast hash) on p_partkey = l_partkey | rows=17 joined=23 built=197
        send keys | rows=197
          Inner join (broadcast hash) on p_partkey = l_partkey | rows=197 joined=394 built=6
            send keys | rows=6
              filter on p_brand, p_container | rows=6
                scan part | rows=10000 scanned=10000
            scan lineitem | rows=197 scanned=299814
        group by l_partkey | rows=6 grouped=197
          scan lineitem | rows=197 scanned=299814
- name: q18
  time_ms: 21..24
  work:
    scanned: 368754
    joined: 20514
    built: 7504
    grouped: 299828
    batches: 100..101
    memory: 5109096..6348936
  plan: |
    limit | rows=2
      top by o_totalprice, o_orderdate | rows=2
        group by c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice | rows=2 grouped=14
          Inner join (broadcast hash) on o_orderkey = l_orderkey | rows=14 joined=28 built=2
            send keys | rows=2
              Inner join (broadcast hash) on c_custkey = o_custkey | rows=2 joined=4 built=7500
                scan customer | rows=7500 scanned=7500
                RightSemi join (broadcast hash) on l_orderkey = o_orderkey | rows=2 joined=20482 built=2
                  filter on sum(lineitem.l_quantity) | rows=2
                    group by l_orderkey | rows=75000 grouped=299814
                      scan lineitem | rows=299814 scanned=299814
                  scan orders | rows=20480 scanned=20480
            filter on l_orderkey | rows=14
              scan lineitem | rows=40960 scanned=40960
- name: q19
  time_ms: 22.2..24.7
  work:
    scanned: 309814
    joined: 21
    compared: 16
    built: 24
    grouped: 5
    batches: 21..25
    memory: 722555..722811
  plan: |
    group | rows=1 grouped=5
      Inner join (broadcast hash) on p_partkey = l_partkey | rows=5 joined=21 built=24
        send keys | rows=24
          filter on p_brand, p_container, p_size | rows=24
            scan part | rows=10000 scanned=10000
        filter on l_quantity, l_shipinstruct, l_shipmode | rows=16
          scan lineitem | rows=16 scanned=299814
- name: q20
  time_ms: 20.2..23.1
  work:
    scanned: 350339
    joined: 1879
    compared: 232
    built: 432
    grouped: 371
    sorted: 3
    batches: 45..47
    memory: 11372052
  plan: |
    sort by s_name | rows=3 sorted=3
      LeftSemi join (broadcast hash) on s_suppkey = ps_suppkey | rows=3 joined=235 built=16
        Inner join (broadcast hash) on n_nationkey = s_nationkey | rows=16 joined=516 built=1
          filter on n_name | rows=1
            scan nation | rows=25 scanned=25
          scan supplier | rows=500 scanned=500
        LeftSemi join (broadcast hash) on ps_partkey = l_partkey, ps_suppkey = l_suppkey | rows=232 joined=464 built=332
          send keys | rows=332
            RightSemi join (broadcast hash) on p_partkey = ps_partkey | rows=332 joined=664 built=83
              send keys | rows=83
                filter on p_name | rows=83
                  scan part | rows=10000 scanned=10000
              filter on ps_partkey | rows=332
                scan partsupp | rows=40000 scanned=40000
          group by l_partkey, l_suppkey | rows=232 grouped=371
            filter on l_shipdate | rows=371
              scan lineitem | rows=371 scanned=299814
- name: q21
  time_ms: 44.5..46.5
  work:
    scanned: 974967
    joined: 41133
    compared: 26121
    built: 8201
    grouped: 160
    batches: 130..134
    memory: 2247153..2664677
  plan: |
    limit | rows=19
      top by count(Int64(1)), s_name | rows=19
        group by s_name | rows=19 grouped=160
          LeftSemi join (broadcast hash) on l_orderkey = l_orderkey | rows=160 joined=757 built=297
            send keys | rows=297
              Inner join (broadcast hash) on l_orderkey = o_orderkey | rows=297 joined=593 built=632
                send keys | rows=632
                  LeftAnti join (broadcast hash) on l_orderkey = l_orderkey | rows=632 joined=24760 built=7252
                    send keys | rows=7252
                      Inner join (broadcast hash) on s_suppkey = l_suppkey | rows=7252 joined=14504 built=19
                        send keys | rows=19
                          Inner join (broadcast hash) on n_nationkey = s_nationkey | rows=19 joined=519 built=1
                            filter on n_name | rows=1
                              scan nation | rows=25 scanned=25
                            scan supplier | rows=500 scanned=500
                        filter on l_commitdate, l_receiptdate, l_suppkey | rows=7252
                          scan lineitem | rows=299814 scanned=299814
                    filter on l_commitdate, l_orderkey, l_receiptdate | rows=24128
                      scan lineitem | rows=299814 scanned=299814
                filter on o_orderkey, o_orderstatus | rows=296
                  scan orders | rows=75000 scanned=75000
            scan lineitem | rows=597 scanned=299814
- name: q22
  time_ms: 8.7..10.3
  work:
    scanned: 90000
    joined: 9192
    built: 913
    grouped: 2187
    sorted: 7
    batches: 48
    memory: 10973311..11888623
  plan: |
    ScalarSubqueryExec | rows=8
      sort by cntrycode | rows=7 sorted=7
        group by cntrycode | rows=7 grouped=321
          LeftAnti join (broadcast hash) on c_custkey = o_custkey | rows=321 joined=9192 built=913
            send keys | rows=913
              filter on c_acctbal, c_phone | rows=913
                scan customer | rows=7500 scanned=7500
            filter on o_custkey | rows=8871
              scan orders | rows=75000 scanned=75000
      group | rows=1 grouped=1866
        filter on c_acctbal, c_phone | rows=1866
          scan customer | rows=7500 scanned=7500
calibration_ms: 9.57
machine: linux x86_64, 2 cores, AMD EPYC
