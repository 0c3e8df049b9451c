/*
 * The roll call, for spin: three nodes, and a store that loses its data twice, to nothing or to any
 * state since the last loss. Nodes are cut off, come back, and restart on their state folders, in any
 * order. At some point one of them grants a lease, and from then on no node may find its key free.
 *
 * Each step is one commit, since the store runs commits one at a time and refuses those that rest on
 * an old epoch or roll. Time is left out. Each wait of src/timing.rs is there as what it makes sure of.
 *
 * -DBROKEN=1 to 5 takes one rule out, and spin must then find a second holder. 0 takes none out.
 */

#define NO_ROLL_CALL 1
#define NO_COPIES 2
#define NO_GREETING 3
#define NO_LATECOMERS 4
#define NO_RENEWAL 5

#define LOSSES 2
#define CUTS 2

/* Sets of nodes and of seats are bit masks. A node that comes back takes its second seat,
   which stands for a renewed one too. */
#define ALL 7
#define NODE(n) (1 << (n))
#define SEAT(n) (NODE(n) << (3 * stay[n]))
#define IS(set, n) ((set & NODE(n)) != 0)

typedef Store {
  byte members;
  byte departed;
  byte writer; /* The seat that answers for the lease, or 0 if the key is free. */
}

Store store, snapshot, nothing;
bool open = true;
byte answered;

/* What the nodes know. The third has yet to join. */
byte members[3], departed[3];
bit stay[3];
byte remembering;  /* They would write the lease back. */
byte in_epoch = 3; /* They know the epoch, and have put their roll back in it. */
byte present = 3;  /* The others have seen them since they were last away. */
byte cut_off;
byte returning;    /* They have been cut off, and have yet to probe. */

/* What only the checker knows. */
bool is_granted, is_long;
byte losses, cuts;
byte witnesses; /* They were present when the data was lost. */

#define CAN_WRITE(n) (IS(in_epoch, n) && members[n] == store.members && (store.members & SEAT(n)))
#define CAN_GRANT(n) (CAN_WRITE(n) && open && IS(present, n))
#define HAS_SEEN(other, n) (IS(cut_off, other) || !(store.members & SEAT(other)) || (members[other] & SEAT(n)))
#define WAS_SEEN(n) (HAS_SEEN(0, n) && HAS_SEEN(1, n) && HAS_SEEN(2, n))
#define SEAT_IN_TOUCH(n) (IS(cut_off, n) -> 0 : SEAT(n))
#define IN_TOUCH (SEAT_IN_TOUCH(0) | SEAT_IN_TOUCH(1) | SEAT_IN_TOUCH(2))
#define UNANSWERED (store.members & ~answered)
/* The wait outlasts a short lease, and is time enough for every node in touch to answer. */
#define CAN_WAIT_OUT ((!is_granted || is_long) && !(UNANSWERED & IN_TOUCH))

inline copy(to, from) {
  to.members = from.members; to.departed = from.departed; to.writer = from.writer
}

/* With a long lease, the commit's notice takes a copy to every node that is present. */
inline sign(n) {
  store.writer = SEAT(n);
  remembering = remembering | NODE(n) | (is_long && BROKEN != NO_COPIES -> present : 0)
}

inline strike(n, seats) {
  store.departed = store.departed | seats;
  store.members = store.members & ~store.departed;
  members[n] = store.members;
  departed[n] = store.departed
}

proctype node(byte me) {
end:
  do
  /* A probe: it learns the epoch, merges the rolls, and takes a seat. If it was struck off, its lease is another's. */
  :: d_step {
       !IS(cut_off, me) && !CAN_WRITE(me) ->
       if :: store.departed & SEAT(me) -> remembering = remembering & ~NODE(me) :: else fi;
       if
       :: IS(returning, me) && (BROKEN != NO_RENEWAL || (store.departed & SEAT(me))) ->
            if :: store.writer == SEAT(me) -> store.writer = NODE(me) << 3 :: else fi;
            departed[me] = departed[me] | SEAT(me); stay[me] = 1
       :: else
       fi;
       store.members = store.members | members[me] | SEAT(me);
       strike(me, departed[me]);
       returning = returning & ~NODE(me); in_epoch = in_epoch | NODE(me)
     }

  /* Each of the others has seen it on the roll, or is silent. Its sweep copies a long lease. */
  :: d_step {
       CAN_WRITE(me) && open && !IS(present, me) && (BROKEN == NO_GREETING || WAS_SEEN(me)) ->
       present = present | NODE(me);
       if :: is_long && store.writer -> remembering = remembering | NODE(me) :: else fi
     }

  /* It writes back, and answers. */
  :: d_step {
       CAN_WRITE(me) && !open && !(answered & SEAT(me)) ->
       if :: IS(remembering, me) -> store.writer = SEAT(me) :: else fi;
       answered = answered | SEAT(me)
     }

  /*
   * It opens the epoch. If it has been away, it first gives every node that is in touch the time to put
   * its roll back. The promises do not hold if no witness is in touch, so such runs are left out.
   */
  :: d_step {
       (CAN_WRITE(me) && !open && (answered & SEAT(me)) && (witnesses & ~cut_off)
         && (BROKEN == NO_ROLL_CALL || !UNANSWERED || CAN_WAIT_OUT)
         && (BROKEN == NO_LATECOMERS || IS(present, me) || (in_epoch | cut_off) == ALL)) ->
       strike(me, UNANSWERED);
       open = true; answered = 0; witnesses = 0
     }

  :: d_step { CAN_GRANT(me) && !store.writer -> assert(!is_granted); is_granted = true; sign(me) }
  :: d_step { CAN_GRANT(me) && !is_granted -> is_granted = true; is_long = true; sign(me) }

  /* It renews the lease, or adopts it. */
  :: d_step { CAN_GRANT(me) && store.writer -> sign(me) }

  /* It strikes off the silent seats that the lease does not depend on. */
  :: d_step { CAN_GRANT(me) -> strike(me, store.members & ~IN_TOUCH & ~store.writer) }

  /* It is cut off, and comes back once: as it was, or restarted with only its roll and a long lease. */
  :: d_step {
       !IS(cut_off, me) && cuts < CUTS ->
       cuts++; cut_off = cut_off | NODE(me); present = present & ~NODE(me); in_epoch = in_epoch & ~NODE(me)
     }
  :: d_step { IS(cut_off, me) && !stay[me] -> cut_off = cut_off & ~NODE(me); returning = returning | NODE(me) }
  :: d_step {
       IS(cut_off, me) && !stay[me] ->
       cut_off = cut_off & ~NODE(me); returning = returning & ~NODE(me); stay[me] = 1;
       if :: !is_long -> remembering = remembering & ~NODE(me) :: else fi
     }
  od
}

init {
  atomic { store.members = 3; members[0] = 3; members[1] = 3; run node(0); run node(1); run node(2) }
end:
  do
  :: d_step { losses < LOSSES && !snapshot.members -> copy(snapshot, store) }
  :: d_step {
       losses < LOSSES ->
       copy(store, snapshot); copy(snapshot, nothing);
       if :: open -> witnesses = present :: else fi;
       losses++; open = false; answered = 0; in_epoch = 0
     }
  od
}
