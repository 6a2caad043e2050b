# Sends a reply out by the interface on which its client came in.
#
# The rules mark such replies with a number for that interface. This keeps a routing table of the
# same number, with a copy of the host's routes through that interface. A client that none of them
# leads to is left to the host's main table.
package Replies;
use strict;
use warnings;
use Network;

# Just before the main table, so that the operator's own rules come first.
my $PREFERENCE = 32700;

my ($last_network, $last_settings) = (0, '');

# Returns the present and the wanted routes, each as "DESTINATION table NUMBER" with its next hop.
sub routes {
    my ($network, $family, $tables) = @_;
    my (%present, %wanted);
    my @lines = grep { !/ table local / } `ip -oneline $family route show table all 2>/dev/null`;
    for my $line ((grep { !/ table / } @lines), grep {/ table /} @lines) {
        my ($destination) = $line =~ m{^(default|[0-9a-f.:/]+) } or next;
        while ($line =~ /(via (?:inet6 )?\S+ )?dev (\S+)/g) {
            my ($interface, $hop) = ($2, $1 ? "$1dev $2 onlink" : "dev $2");
            if (Network::is_copy($line)) {
                $present{"$destination table " . Network::table_of($line)} = $hop;
            } elsif ($tables->{$interface} && !$network->{has}{"$destination $interface"}) {
                $wanted{"$destination table $tables->{$interface}"} //= $hop;
            }
        }
    }
    return (\%present, \%wanted);
}

sub commands {
    my ($network, $family, $tables) = @_;
    my $rules = `ip $family rule show 2>/dev/null`;
    my %has_rule = map { hex($_) => 1 } $rules =~ /^$PREFERENCE:.* fwmark (0x4d\w{6}) /gm;
    return if !%has_rule && !%$tables;
    my %needs_rule = reverse %$tables;
    my ($present, $wanted) = routes($network, $family, $tables);
    return (
        (map {"route replace $_ proto $Network::COPY $wanted->{$_}\n"} grep { ($present->{$_} // '') ne $wanted->{$_} } keys %$wanted),
        (map {"route del $_\n"} grep { !$wanted->{$_} } keys %$present),
        (map {"rule add pref $PREFERENCE fwmark $_ lookup $_\n"} grep { !$has_rule{$_} } keys %needs_rule),
        (map {"rule del pref $PREFERENCE fwmark $_ lookup $_\n"} grep { !$needs_rule{$_} } keys %has_rule),
    );
}

# Updates the routes and rules, if the settings or the network have changed. Each setting is
# "INTERFACE NUMBER".
sub route {
    my ($network, @settings) = @_;
    return if $network == $last_network && "@settings" eq $last_settings;
    for my $family ('-4', '-6') {
        my @commands = commands($network, $family, {map {split} @settings}) or next;
        open(my $ip, '|-', "ip $family -force -batch - 2>/dev/null") or die "cannot run ip: $!\n";
        print $ip @commands;
        close $ip;
    }
    ($last_network, $last_settings) = ($network, "@settings");
}

1;
