#!/usr/bin/perl
# Gives keepalived a priority that says how well this host could serve, so that the addresses go to
# the host that serves best. It waits for no lock and no other program of Mooring's.
#
# The active host lowers its priority late and raises it at once. A backup does the opposite. So
# when all hosts have the same problem, or recover from it, nothing moves.
use strict;
use warnings;
use lib '/var/lib/mooring/current';
use Announcements;
use Gateways;
use Host;
use Keepalived;
use List::Util qw(max min uniq);
use Network;
use Nodes;
use Replies;
use Socket qw(pack_sockaddr_un AF_UNIX SOCK_DGRAM);
use Updates;

# keepalived adds the number in this file to a priority of 100. It is outside $RUN, since keepalived
# reads a deleted file as 0, and the addresses would move before the file is back.
my $PRIORITY = '/run/mooring.priority';
# `mooring hosts standby` creates this file.
my $STANDBY = '/var/lib/mooring/standby';
my ($PASS_SECONDS, $ANNOUNCEMENT_SECONDS) = (0.25, 0.0005);
# A host is in trouble once this many rounds of probes in a row have had no answer.
my ($PASSES_IN_ROUND, $MISSED_ROUNDS) = (2, 3);
my ($ACTIVE_LOWERS_AFTER, $BACKUP_RAISES_AFTER) = (1.75, 3);
# Ranks differ for a moment while the hosts are written one after another.
my $RANK_SECONDS = 5;
# Degrees of trouble. The first two count the lost links of pools, and the families that have lost a gateway.
my ($MANY_LOSSES, $NO_NODE, $NO_ADDRESS) = (2, 3, 4);

# Each key of the current release's file `fitness`, with the values of its lines.
my ($settings, $settings_from) = (undef, '');

sub read_settings {
    my $release = release();
    return if $release eq $settings_from;
    my %settings = map { $_ => [] } qw(interface replies family node floating);
    for (split /\n/, slurp("$release/fitness") || die "there are no settings in $release\n") {
        my ($key, $value) = split ' ', $_, 2;
        push @{$settings{$key}}, $value;
    }
    ($settings, $settings_from) = (\%settings, $release);
}

# Adds a value to a history, and returns all values that it has had in the last $seconds.
sub recent {
    my ($history, $value, $seconds) = @_;
    my $now = now();
    $history->{$value} = $now;
    return grep { $now - $history->{$_} <= $seconds } keys %$history;
}

# Each step of trouble has a band of 14 priorities below 100, within which the rank still decides
# the order.
sub priority_offset {
    my ($step, $rank) = @_;
    my $fault = -254;
    return $step >= 2 * $NO_ADDRESS ? $fault : $step ? min($rank, 13) - 14 * $step : $rank;
}

# Until its probes have answered, a backup must not look better than an active host in trouble.
my %steps = (2 * $NO_NODE + 1 => now());
my %ranks;

# Sets the priority, and returns the degree of trouble that it now stands for. Standby counts as
# half a degree, so a host on standby still serves when every other is in trouble.
sub set_priority {
    my ($is_active, $trouble, $rank) = @_;
    my @ranks = recent(\%ranks, $rank, $RANK_SECONDS);
    my $step = 2 * $trouble + (-e $STANDBY ? 1 : 0);
    ($step, $rank) = $is_active
        ? (min(recent(\%steps, $step, $ACTIVE_LOWERS_AFTER)), max(@ranks))
        : (max(recent(\%steps, $step, $BACKUP_RAISES_AFTER)), min(@ranks));
    save($PRIORITY, priority_offset($step, $rank) . "\n");
    return int($step / 2);
}

# The interfaces without which the host can serve nothing: that of the listed address, and that of
# the pools if they have only one.
sub vital_interfaces {
    my @of_pools = @{$settings->{interface}};
    return uniq((split ' ', $settings->{source}[0])[1], @of_pools == 1 ? @of_pools : ());
}

# Why keepalived should be in the state FAULT. Each completes "host X ...".
sub obstacles {
    my ($network) = @_;
    my @unlinked = grep { !$network->{has_link}{$_} } vital_interfaces();
    my @lacking = grep { !$network->{has}{$_} && $network->{has_link}{(split)[1]} } @{$settings->{source}};
    my $is_set = sub { slurp("$RUN/$_[0]") =~ /^\s*[-+]?0*[1-9]/ };
    return (
        (map {"has no link on $_"} @unlinked),
        (map { sprintf 'lacks its address %s on %s', split } @lacking),
        $is_set->('standby')      ? "is held on standby by $RUN/standby" : (),
        $is_set->('haproxy-down') ? 'can run no HAProxy'                 : (),
    );
}

sub follow_keepalived {
    Announcements::begin_again() if Keepalived::has_won();
    Announcements::plan(Network::snapshot(), @{$settings->{floating}});
}

my @pending;
# @causes says why the host last gave the addresses up. It stays after the cause has ended.
my ($was_active, $was_on_standby, @causes);

sub run_pass {
    my ($number) = @_;
    make_folders();
    read_settings();
    my $network = Network::snapshot();
    my $is_active = $network->{has}{$settings->{anchor}[0]};
    if ($number % $PASSES_IN_ROUND == 0) {
        Nodes::probe(@{$settings->{node}});
        Gateways::probe($network, $_, @{$settings->{interface}}) for @{$settings->{family}};
    }
    my $reaches_no_node = Nodes::missed_rounds() >= $MISSED_ROUNDS;
    my @lost = grep { Gateways::missed_rounds($_) >= $MISSED_ROUNDS } @{$settings->{family}};
    my @unlinked = grep { !$network->{has_link}{$_} } @{$settings->{interface}};
    my $losses = min(@lost + @unlinked, $MANY_LOSSES);
    # Without its listed address the host hears no advert, and would be active at the same time as
    # another.
    my $trouble = !$network->{has}{$settings->{source}[0]} ? $NO_ADDRESS : $reaches_no_node ? $NO_NODE : $losses;
    $trouble = set_priority($is_active, $trouble, $settings->{rank}[0]);

    my @obstacles = obstacles($network);
    follow_keepalived();
    Replies::route($network, @{$settings->{replies}});
    my $is_at_fault = Keepalived::is_at_fault($is_active);
    Keepalived::repair($settings, $network, $is_at_fault, @obstacles || $trouble == $NO_ADDRESS);
    if ($number % 12 == 0) {
        Updates::exit_if_replaced();
        @pending = (Keepalived::update($is_active) ? () : 'fail-over', Updates::awaits_reboot() ? 'reboot' : ());
    }

    my @impairments = uniq(
        @obstacles,
        (map {"has no link on $_"} @unlinked),
        $is_at_fault && !@obstacles ? 'has a keepalived in the state FAULT' : (),
        $reaches_no_node            ? 'reaches no node'                     : (),
        map {"has lost its $_ gateway"} grep { Gateways::had_since_boot($_) } @lost,
    );
    # The standby of the last pass counts, since a script may end it as soon as the addresses have moved.
    my @reasons = (@impairments, $was_on_standby ? 'was put on standby' : ());
    @causes = $is_active ? () : @reasons if $is_active || $was_active;
    ($was_active, $was_on_standby) = ($is_active, -e $STANDBY);
    # Lines for Mooring's survey.
    save("$RUN/fitness", join '', (map {"impaired $_\n"} @impairments), (map {"yielded $_\n"} @causes), map {"pending $_\n"} @pending);
}

my $systemd_address = pack_sockaddr_un(delete($ENV{NOTIFY_SOCKET}) =~ s/^@/\0/r);

# systemd starts keepalived after the first pass, and restarts this program if the passes stop.
sub tell_systemd {
    socket(my $systemd, AF_UNIX, SOCK_DGRAM, 0) or die "cannot reach systemd: $!\n";
    send $systemd, "READY=1\nWATCHDOG=1", 0, $systemd_address;
}

sub announce_until_next_pass {
    my $end = now() + $PASS_SECONDS;
    while ((my $left = $end - now()) > 0.005) {
        follow_keepalived() if Keepalived::has_news_within(Announcements::send_one() ? $ANNOUNCEMENT_SECONDS : $left);
    }
}

for (my $number = 0;; $number++) {
    next if eval { run_pass($number); tell_systemd(); announce_until_next_pass(); 1 };
    warn $@;
    select undef, undef, undef, $PASS_SECONDS;
}
