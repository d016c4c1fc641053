% The chapter "Memory Consistency Model" of the PTX manual, as rules for clingo. Each solution is
% one execution of a litmus test. Proxies, clusters and accesses of mixed sizes are left out.
%
% check.py supplies the facts. op(E, Kind, Order, Scope) is an event, and at(E, Gpu, Block, Thread)
% its thread. A barrier, or the boundary between two kernels, is one event that its threads share.
% step(X, Y) says that some thread runs X before Y.

atomic(E) :- op(E, (atom; red), _, _).
read(E) :- op(E, (ld; atom; red), _, _).
write(E) :- op(E, (st; atom; red), _, _).
fence(E) :- op(E, fence, _, _).
strong(E) :- op(E, _, Order, _), Order != weak.
releases(E) :- op(E, _, (release; acq_rel; sc), _).
acquires(E) :- op(E, _, (acquire; acq_rel; sc), _).
po(X, Y) :- step(X, Y), at(X, G, B, T), at(Y, G, B, T).
overlap(X, Y) :- loc(X, L), loc(Y, L), X != Y.

% Every location starts at 0.
write(init(L)) :- loc(_, L).
loc(init(L), L) :- loc(_, L).
value(init(L), 0) :- loc(_, L).
base(init(L), E) :- loc(E, L), op(E, _, _, _).

% Scopes, and morally strong pairs (ms).
covers(X, Y) :- strong(X), op(X, _, _, sys), at(Y, _, _, _).
covers(X, Y) :- strong(X), op(X, _, _, gpu), at(X, G, _, _), at(Y, G, _, _).
covers(X, Y) :- strong(X), op(X, _, _, cta), at(X, G, B, _), at(Y, G, B, _).
mutual(X, Y) :- covers(X, Y), covers(Y, X), X != Y.
mutual(X, Y; Y, X) :- po(X, Y).
ms(X, Y) :- mutual(X, Y), overlap(X, Y).
ms(X, Y; Y, X) :- mutual(X, Y), fence(X).

% An execution chooses the write that each load reads from (rf), and orders the morally strong
% writes (co) and fence.sc (sc). Writes that race stay unordered.
1 { rf(W, R) : write(W), overlap(W, R) } 1 :- read(R).
1 { co(X, Y); co(Y, X) } 1 :- write(X), write(Y), ms(X, Y), X < Y.
1 { sc(X, Y); sc(Y, X) } 1 :- op(X, fence, sc, _), op(Y, fence, sc, _), ms(X, Y), X < Y.
co(X, Z) :- co(X, Y), co(Y, Z).
fr(R, W) :- rf(Old, R), co(Old, W), R != W.
got(R, V) :- rf(W, R), value(W, V).
value(A, V + 1) :- atomic(A), got(A, V), V < 9.

% Observation, release and acquire patterns, and causality.
observes(W, R) :- rf(W, R), ms(W, R).
observes(W, R) :- observes(W, A), atomic(A), observes(A, R).
release(W, W) :- write(W), releases(W).
release(X, W) :- releases(X), po(X, W), write(W), strong(W), 1 { fence(X); overlap(X, W) }.
returns(R) :- op(R, (ld; atom), _, _), strong(R).
acquire(R, R) :- returns(R), acquires(R).
acquire(R, Y) :- returns(R), po(R, Y), acquires(Y), 1 { fence(Y); overlap(R, Y) }.
base(X, Y) :- step(X, Y).
base(X, Y) :- sc(X, Y).
base(X, Y) :- release(X, W), observes(W, R), acquire(R, Y), ms(X, Y).
base(X, Z) :- base(X, Y), base(Y, Z).
cause(X, Y) :- base(X, Y), overlap(X, Y).
cause(W, Y) :- observes(W, R), base(R, Y), overlap(R, Y).

% The axioms: coherence, fence-SC, atomicity, no thin air, consistency per location, and causality.
co(X, Y) :- cause(X, Y), write(X), write(Y).
:- co(X, X).
:- sc(X, Y), base(Y, X).
:- atomic(A), fr(A, W), co(W, A), ms(A, W).
depends(R, W) :- polls(R), po(R, W), write(W).
#edge (air(X), air(Y)) : rf(X, Y).
#edge (air(X), air(Y)) : depends(X, Y).
communicates(X, Y) :- 1 { rf(X, Y); co(X, Y); fr(X, Y) }, ms(X, Y).
#edge (location(X), location(Y)) : communicates(X, Y).
#edge (location(X), location(Y)) : po(X, Y), overlap(X, Y).
:- cause(R, W), rf(W, R).
:- cause(W, R), fr(R, W).

% What follows is not PTX. These properties of the hardware hold only in a test that assumes them.
% done(X, P) says that the access X is complete, for every observer, at the event P.
%   kernel_end: a finished kernel's loads are complete, and its stores to its own GPU's memory.
done(X, P) :- assume(kernel_end), op(P, kernel, _, _), base(X, P), read(X).
done(X, P) :- assume(kernel_end), ends(P, G), base(X, P), loc(X, L), home(L, G).
%   used_loads: a load is complete at its block's next barrier, and before a store that awaits it.
done(R, P) :- assume(used_loads), read(R), op(P, bar, _, _), step(R, P).
ahead(R, W) :- assume(used_loads), depends(R, W).
seen(W, R) :- assume(used_loads), rf(W, R).
%   fences: a system fence completes what precedes it, also for stores of other threads after it.
done(X, P) :- assume(fences), op(P, fence, _, sys), releases(P), base(X, P), loc(X, _).
% ahead(X, Y) says that X is complete before Y begins.
seen(W, R) :- observes(W, R).
ahead(X, Y) :- done(X, P), base(P, Y).
ahead(X, Y) :- ahead(X, W), seen(W, R), ahead(R, Y).
ahead(X, Y) :- ahead(X, W), observes(W, R), acquire(R, A), ms(W, A), base(A, Y).
cause(X, Y) :- ahead(X, Y), overlap(X, Y).

% The outcomes.
:- sees(R, V), not got(R, V).
wrong :- is(R, V), not got(R, V).
wrong :- isnt(R, V), got(R, V).
good :- not wrong.
race :- write(X), overlap(X, Y), loc(X, L), not racy(L), not ms(X, Y), not cause(X, Y),
        not cause(Y, X).
#show good/0. #show wrong/0. #show race/0.
