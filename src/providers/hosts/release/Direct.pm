# Keeps the table `netdev mooring` in step with the direct listeners and their nodes' health. The
# table is changed in place, so that its flows and counters outlast every change.
package Direct;
use strict;
use warnings;
use Backends;
use Buckets;
use DirectRules;
use Host;
use List::Util qw(uniq);
use Network;
use Table;

my $TABLE = 'netdev mooring';
# This file has the chains that are loaded. It is missing while there is no table.
our $LOADED = "$RUN/direct.nft";
# Every node that a flow may be pinned to, the most recent first.
our $NODES = "$RUN/direct-nodes";
# "ADDRESS PORT INTERFACE STATE" for each TCP listener of the last pass. The state is `sockets`
# while HAProxy still has connections on it, `clear` after that, or the time at which it stopped
# being direct.
my $STATES = "$RUN/direct-states";
# A line for Mooring's survey.
our $FAILURE = "$RUN/direct-failed";
my $MOST_NODES = 4096;
# For this long after a listener stops being direct, its open connections are still forwarded.
my $RETIRED_SECONDS = 86400;

sub family { $_[0] =~ /:/ ? 'ip6' : 'ip' }

# Reads the copy of the file `direct` that `activate.sh` keeps in step with HAProxy.
sub listeners {
    save("$RUN/direct", slurp(release() . '/direct')) if !-e "$RUN/direct";
    my @listeners;
    for (split /\n/, slurp("$RUN/direct")) {
        my %listener = (backends => []);
        (@listener{qw(id protocol port address interface proxy choice ranges)}, my @backends) = split;
        $listener{family} = family($listener{address});
        for (@backends) {
            my ($address, $role) = split /,/;
            push @{$listener{backends}},
                {address => $address, port => $listener{port}, is_cordoned => $role eq 'Cordoned', lacks_pod => $role eq 'WithoutPod'};
        }
        push @listeners, \%listener;
    }
    return @listeners;
}

# Sets a listener's `alive` backends, and the numbers of those that are `chosen` for new flows. A
# connection takes seconds to try another node, so an unchecked node is chosen only if no other is
# alive.
sub choose {
    my ($listener, $nodes) = @_;
    my @backends = @{$listener->{backends}};
    $_->{class} = 'down' for grep { !$nodes->{$_->{address}} } @backends;
    my @reachable = grep { $nodes->{$_->{address}} } @backends;
    my @able = grep { !$_->{lacks_pod} || $_->{class} eq 'up' } @reachable;
    my @alive = Backends::alive(@able ? @able : @reachable);
    my @checked = grep { $_->{class} } @alive;
    $listener->{alive} = \@alive;
    $listener->{chosen} = [map { Buckets::number($_->{address}) } Backends::for_new_flows(@checked ? @checked : @alive)];
}

# The interface of each known node that is on one of the host's subnets, by the node's address.
sub known_nodes {
    my ($network, @listeners) = @_;
    my @current = uniq map { $_->{address} } map { @{$_->{backends}} } @listeners;
    my @known = uniq @current, split ' ', slurp($NODES);
    pop @known while @known > $MOST_NODES && @known > @current;
    save($NODES, "@known\n");
    my %interfaces = map { $_ => Network::interface_towards($network, $_) } @known;
    delete @interfaces{grep { !$interfaces{$_} } @known};
    return \%interfaces;
}

# Lets connections outlive a switch between proxy and direct forwarding. It sets `has_sockets`, and
# returns the retired listeners: those that were direct until recently.
sub follow_switches {
    my @tcp = grep { $_->{protocol} eq 'tcp' } @_;
    my %before = map { my @words = split; ("@words[0, 1]" => \@words) } split /\n/, slurp($STATES);
    my ($sockets, $states, @retired) = (undef, '');
    for my $listener (@tcp) {
        my ($address, $port) = @$listener{qw(address port)};
        if ((delete $before{"$address $port"} // [('') x 4])->[3] ne 'clear') {
            $sockets //= {map { (split)[3] =~ tr/[]//dr => 1 } `ss --no-header --tcp --numeric exclude time-wait`};
            $listener->{has_sockets} = $sockets->{"$address:$port"};
        }
        $states .= "$address $port $listener->{interface} " . ($listener->{has_sockets} ? 'sockets' : 'clear') . "\n";
    }
    my %is_floating = %before ? map { (split)[0] => 1 } split /\n/, slurp(release() . '/namespaces') : ();
    for (@before{sort keys %before}) {
        my ($address, $port, $interface, $state) = @$_;
        my $since = $state =~ /^\d/ ? $state : now();
        next if !$is_floating{$address} || now() - $since > $RETIRED_SECONDS;
        $states .= "$address $port $interface $since\n";
        push @retired, {is_retired => 1, protocol => 'tcp', family => family($address), address => $address, port => $port, interface => $interface};
    }
    save($STATES, $states);
    return @retired;
}

# One transaction that replaces every chain, and keeps each map and counter that is still used.
sub commands {
    my ($chains, $objects) = @_;
    my %is_present = map { $_ => 1 } Table::list_direct() =~ /^\t(\w+ \S+) \{/gm;
    my @unused = map { s/ / $TABLE /r } grep { !$objects->{$_} } sort keys %is_present;
    my @missing = grep { !$is_present{$_} } sort keys %$objects;
    return (
        "table $TABLE\nflush table $TABLE\n", (map {"delete $_\n"} @unused),
        "table $TABLE {\n", (map { "    $_ { " . $objects->{$_}->() . " }\n" } @missing), $chains, "}\n",
    );
}

# Brings the table up to date. $is_lost says that another program may have changed it. A failure is
# only recorded, so that the host goes on with its other listeners.
sub converge {
    my ($is_lost, @listeners) = @_;
    push @listeners, follow_switches(@listeners);
    if (!@listeners) {
        Table::load(Table::intact_at(), "table $TABLE\ndelete table $TABLE\n") if -e $LOADED || $is_lost && Table::list_direct();
        unlink $LOADED, $NODES, $FAILURE;
        return;
    }
    my $network = Network::snapshot();
    my @direct = grep { !$_->{is_retired} } @listeners;
    my $nodes = known_nodes($network, @direct);
    choose($_, $nodes) for @direct;
    my $chains = DirectRules::chains($network->{index}, $nodes, @listeners);
    return if !$is_lost && !-e $FAILURE && $chains eq slurp($LOADED);
    if (eval { Table::load(Table::intact_at(), commands($chains, DirectRules::objects(@listeners))); 1 }) {
        save($LOADED, $chains);
        unlink $FAILURE;
    } else {
        save($FAILURE, "direct_failed\n");
    }
}

1;
