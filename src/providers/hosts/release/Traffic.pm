# Adds up each listener's traffic, over all the HAProxy processes that have served it, for Mooring:
#
#   ID PROTOCOL PORT OPEN CONNECTIONS BYTES_IN BYTES_OUT DENIED UNSERVED RESET
#
# A first line `since TIME` tells one run of this program from the next, whose totals start at zero.
#
# A process that a reload has replaced takes no new connection on its stats socket. So one is kept
# open to each process, until that has no client left.
package Traffic;
use strict;
use warnings;
use Direct;
use Host;
use IO::Socket::UNIX;
use Table;

# In `show stat`, in the order above: those of a listener's sockets, then those of its backends.
my @OF_SOCKETS = qw(scur stot bin bout dcon);
my @OF_BACKENDS = qw(econ srv_abrt);
my %UDP_HEADER_BYTES = (ip => 28, ip6 => 48);
# For each set in the table `inet mooring_udp`, the column that it fills.
my %UDP_COLUMNS = (flows => 1, in => 2, out => 3);
my %DIRECT_COLUMNS = (flows => 1, bytes => 2);
my $REPLY_SECONDS = 0.5;
my $SINCE = now();

# By "ID PID": the socket, and the last reading. Readings and totals are by "ID PROTOCOL PORT".
my (%processes, %totals);
# What was counted before this program started has been reported by an earlier one. So the first
# reading of the packet rules, and of each process that ran then, is only a baseline.
my ($udp_before, $direct_before, $first_processes);

# Reads a process's reply. Undefined if the process has gone, and empty if the reply is not complete
# yet.
sub reply {
    my ($process) = @_;
    vec(my $watched, fileno $process->{socket}, 1) = 1;
    until ($process->{text} =~ /\n> \z/) {
        select(my $ready = $watched, undef, undef, $REPLY_SECONDS) > 0 or return '';
        sysread($process->{socket}, $process->{text}, 65536, length $process->{text}) or return undef;
    }
    return substr $process->{text}, 0, length $process->{text}, '';
}

sub attach {
    my ($id, $pid) = @_;
    my $socket = IO::Socket::UNIX->new(Peer => "$PROXIES/$id.sock", Timeout => $REPLY_SECONDS) or return;
    my $process = {socket => $socket, text => '', before => $first_processes->{"$id $pid"} ? undef : {}};
    my $last_reply;
    # Send them one at a time: each gets its own prompt, which could be mistaken for the end of the
    # last reply.
    for my $command ('prompt', 'set timeout cli 86400', 'show info') {
        syswrite $socket, "$command\n";
        $last_reply = reply($process) or return;
    }
    $processes{"$id $pid"} = $process if $last_reply =~ /^Pid: $pid$/m;
}

sub reading {
    my ($id, $table) = @_;
    my %reading;
    for (stat_rows($table, @OF_SOCKETS, @OF_BACKENDS)) {
        my ($proxy, $name, @cells) = @$_;
        my $is_backend = $name eq 'BACKEND';
        my ($port) = ($is_backend ? $proxy : $name) =~ /^tcp-(\d+)/ or next;
        my $sums = $reading{"$id TCP $port"} //= [(0) x @cells];
        $sums->[$_] += $cells[$_] || 0 for $is_backend ? (@OF_SOCKETS .. $#cells) : (0 .. $#OF_SOCKETS);
    }
    return \%reading;
}

# The increase of a counter. One that has fallen has restarted from zero.
sub gain {
    my ($now, $before) = ($_[0], $_[1] // 0);
    return $now < $before ? $now : $now - $before;
}

# With no $before, only the open connections count.
sub add {
    my ($reading, $before) = @_;
    while (my ($listener, $now) = each %$reading) {
        my $total = $totals{$listener} //= [(0) x (@OF_SOCKETS + @OF_BACKENDS)];
        $total->[0] += $now->[0] // 0;
        $total->[$_] += gain($now->[$_], $before->{$listener}[$_]) for $before ? 1 .. $#$now : ();
    }
}

sub count_tcp {
    my %is_current = map { slurp("$PROXIES/$_.pid") =~ /(\d+)/ ? ("$_ $1" => 1) : () } @_;
    $first_processes //= {%is_current};
    attach(split) for grep { !$processes{$_} } keys %is_current;
    for my $process (grep { !$_->{is_asked} } values %processes) {
        $process->{is_asked} = syswrite $process->{socket}, "show stat -1 11 -1\n";
    }
    while (my ($key, $process) = each %processes) {
        my $table = reply($process);
        delete $processes{$key} and next if !defined $table;
        my $reading = $table ? reading((split ' ', $key)[0], $table) : $process->{before};
        add($reading // {}, $process->{before});
        @$process{qw(before is_asked)} = ($reading, !$table);
        delete $processes{$key} if !$is_current{$key} && !grep { $_->[0] } values %{$reading // {}};
    }
}

# %$ids has the balancer's ID for each address. $listeners is the release's file `udp`.
sub count_udp {
    my ($ids, $listeners) = @_;
    add({map { /^udp_([^_]+)_(\d+)_/ ? ("$1 UDP $2" => []) : () } split /\n/, $listeners});
    my $table = `nft list table inet mooring_udp 2>/dev/null` or return;
    # Each element is compared with its own last reading, since it expires on its own, and can
    # outlive its balancer.
    my %elements;
    for (split /^\s*set /m, $table) {
        my ($kind, $family) = /^([a-z]+)_(ip6?) / or next;
        while (/([\da-f.:]+) \. (\d+) [^,}]*?counter packets (\d+) bytes (\d+)/g) {
            my ($element, $total) = ("$kind $1 $2", $ids->{$1} && $totals{"$ids->{$1} UDP $2"});
            my $now = $elements{$element} = $kind eq 'flows' ? $3 : $4 - $3 * $UDP_HEADER_BYTES{$family};
            $total->[$UDP_COLUMNS{$kind}] += gain($now, $udp_before->{$element}) if $total && $udp_before;
        }
    }
    $udp_before = \%elements;
}

# Counts direct traffic, and tells Mooring's survey whether a map of flows has been full since the
# last count.
sub count_direct {
    my ($is_live) = @_;
    my $listing = -e $Direct::LOADED ? Table::list_direct() : '';
    my %counters;
    while ($listing =~ /counter (\w+) \{\s*packets (\d+) bytes (\d+)/g) {
        my ($name, $packets, $bytes) = ($1, $2, $3);
        my ($kind, $id, $protocol, $port) = split /_/, $name;
        $counters{$name} = $kind eq 'bytes' ? $bytes : $packets;
        next if !$id || !$is_live->{$id};
        add({"$id \U$protocol\E $port" => []});
        $totals{"$id \U$protocol\E $port"}[$DIRECT_COLUMNS{$kind}] += gain($counters{$name}, $direct_before->{$name}) if $direct_before;
    }
    my $is_full = $direct_before && gain($counters{unpinned} // 0, $direct_before->{unpinned});
    save("$RUN/direct-full", $is_full ? "flows_full\n" : '');
    $direct_before = \%counters;
}

sub count {
    my $release = release();
    my %ids = map { (split)[0, 1] } split /\n/, slurp("$release/namespaces");
    my %is_live = map { $_ => 1 } values %ids;
    delete @totals{grep { !$is_live{(split)[0]} } keys %totals};
    $_->[0] = 0 for values %totals;
    count_tcp(keys %is_live);
    count_udp(\%ids, slurp("$release/udp"));
    count_direct(\%is_live);
    put("$RUN/traffic.new", join '', "since $SINCE\n", map {"$_ @{$totals{$_}}\n"} keys %totals);
    rename "$RUN/traffic.new", "$RUN/traffic";
}

1;
